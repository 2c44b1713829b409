"""Whatever a body holds, it is answered or refused, and other clients are still served."""

import json
import random
import re
import sys
import threading
from contextlib import ExitStack

import pytest

from ssdc_runtime.server.schema import ChatBody, CompletionBody, ResponsesBody, TokenizeBody
from toys import floods

SCALARS = [None, True, False, 0, 1, 2, -1, 20, 0.5, 1e308, 2**31, 2**64, 10**400, float("nan")]
SCALARS += ["", "Hi", "user", "text", "ssd", "</s>", "\0", "\ud800", "🙂", "x" * 300]
KEYS = ["role", "content", "type", "text", "name", "include_usage", "tool_calls", "", "é"]
KEYS += ["function", "arguments", "json", "choice", "format", "5"]
BODIES = {
    floods.CHAT: ChatBody,
    floods.COMPLETION: CompletionBody,
    "/v1/responses": ResponsesBody,
    "/tokenize": TokenizeBody,
}


def any_json(chance, depth=2):
    kind = chance.randrange(5) if depth else 4
    parts = [any_json(chance, depth - 1) for _ in range(chance.randrange(3) if kind < 2 else 0)]
    if kind == 1:
        return {chance.choice(KEYS): part for part in parts}
    return parts if kind == 0 else chance.choice(SCALARS)


def any_body(chance, path):
    """A valid one, with a change or two at any depth."""
    is_response, kind = path == "/v1/responses", BODIES[path]
    part = {"type": "input_text" if is_response else "text", "text": "Hi"}
    message = {"role": "user", "content": chance.choice(["Hi", [part]])}
    function = {"name": "f", "parameters": {"type": "object"}}
    tool = {"type": "function", **(function if is_response else {"function": function})}
    valid = {"messages": [message], "input": [message], "max_tokens": 2, "max_output_tokens": 2}
    valid |= {"prompt": "Hi"} if path == floods.COMPLETION else {}
    valid |= {"tools": [tool]} if chance.random() < 0.3 else {}
    body = {name: value for name, value in valid.items() if name in kind.model_fields}
    places = [(body, sorted({*kind.model_fields, *kind.NEUTRAL, "user"}))] * 4
    places += [(message, KEYS), (part, KEYS), (tool, [*tool]), (function, [*function])]
    for _ in range(chance.randint(1, 2)):
        where, names = chance.choice(places)
        where[chance.choice(names)] = any_json(chance)
    content = json.dumps(body if chance.random() < 0.95 else any_json(chance)).encode()
    at = chance.randrange(len(content))
    return content if chance.random() < 0.95 else content[:at] + chance.randbytes(1) + content[at:]


def assert_refusal(status, content):
    error = json.loads(content)["error"]
    assert 400 <= status < 500
    assert error.keys() == {"message", "type", "param", "code"}
    assert len(content) < 2000


@pytest.mark.parametrize("path", BODIES)
def test_any_json_gives_an_answer_or_a_refusal_in_openais_shape(agent, path):
    chance, answered = random.Random(0), 0
    for _ in range(200):
        body = any_body(chance, path)
        reply = agent.http.post(path, content=body)
        if reply.status_code == 200:
            assert not re.search(rb'"error": ?{', reply.content), body
            answered += 1
        else:
            assert reply.status_code == 400, body
            assert_refusal(reply.status_code, reply.content)
    assert 20 < answered < 150
    agent.wait_for({"free_slots": 2, "requests_queued": 0})


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_large_body_of_any_shape_is_refused_under_a_cap_on_memory(bundle):
    with floods.capped_server(bundle) as (_, port):
        for name, make in floods.BODIES.items():
            status, content = floods.ask(port, *make())
            assert status == 400, name
            assert_refusal(status, content)
        assert floods.ask(port, floods.COMPLETION, '{"prompt": "Hi"}')[0] == 200


def test_signs_within_strings_are_not_structure(served):
    code = '{"a": ["\\\\", "\\""]}\\' * 30_000
    assert served.complete(user=code).choices


def test_large_requests_take_turns_and_those_whose_clients_left_are_never_tokenised(
    start, generator, monkeypatch
):
    served, fit = start(max_queue=6), generator.tokenizer.fit
    tokenised, go = [], threading.Event()

    def held(prompt, *arguments, **options):
        if len(prompt) > 1000:
            tokenised.append(prompt)
            go.wait(60)
        return fit(prompt, *arguments, **options)

    def send():
        body = json.dumps({"prompt": "word " * 20_000})
        return clients.enter_context(
            floods.send(served.http.base_url.port, floods.COMPLETION, body)
        )

    monkeypatch.setattr(generator.tokenizer, "fit", held)
    try:
        with ExitStack() as clients:
            for _ in range(7):
                send()
            served.wait_for({"requests_queued": 5})
            assert served.complete().usage.completion_tokens == 16
            send()
            served.wait_for({"requests_queued": 6})
            assert send().recv(12) == b"HTTP/1.1 429"
        served.wait_for({"requests_queued": 0, "free_slots": 2, "requests_total:cancelled": 8})
    finally:
        go.set()
    assert served.complete(user="x" * 100_000).usage.completion_tokens == 16
    assert len(tokenised) == 1


def test_only_the_operator_lets_messages_spell_special_tokens(start):
    strict, lenient = start(), start(defaults={"parse_special": True})
    sizes = [each.chat("</s>", max_tokens=1).usage.prompt_tokens for each in (strict, lenient)]
    assert sizes[0] == sizes[1] + 3
    body = {"messages": [{"role": "user", "content": "</s>"}], "parse_special": True}
    assert strict.http.post(floods.CHAT, json=body).json()["error"]["param"] == "parse_special"
