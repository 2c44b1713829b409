"""Schemas, regular expressions and grammars, however a client spells them."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

SCHEMA = {"type": "array", "items": {"enum": ["é", 'a"']}, "minItems": 2, "maxItems": 2}
PAIR = r'\[("é"|"a\\""), ("é"|"a\\"")\]'
REGEX, LARK, GBNF = "éa[0-9]{3}", 'start: "éa" /[0-9]{3}/', 'root ::= "\\u00e9a" n\nn ::= [0-9]{3}'
CHOICES, CHOSEN = ["a.b", "(c|\n", "é"], r"a\.b|\(c\|\n|é"
QUIET = {"reasoning_effort": "none"}  # or the toy might reason for ever


def formatted(schema):
    described = {"name": "answer", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else {}


SPELLINGS = [
    (PAIR, formatted(SCHEMA)),
    (PAIR, {"json_schema": json.dumps(SCHEMA)}),
    (PAIR, {"guided_json": SCHEMA}),
    (PAIR, {"structured_outputs": {"json": SCHEMA}}),
    *((REGEX, {name: REGEX}) for name in ("regex", "guided_regex")),
    *((REGEX, {name: text}) for name in ("grammar", "guided_grammar") for text in (LARK, GBNF)),
    (REGEX, {"ebnf": GBNF}),
    (REGEX, {"structured_outputs": {"regex": REGEX}}),
    (REGEX, {"structured_outputs": {"grammar": GBNF}}),
    (CHOSEN, {"guided_choice": CHOICES}),
    (CHOSEN, {"structured_outputs": {"choice": CHOICES}}),
]


def test_every_spelling_is_enforced_in_chats_and_completions(agent):
    for seed, (pattern, fields) in enumerate(SPELLINGS):
        options = {"temperature": 1, "seed": seed, "max_tokens": 30}
        (choice,) = agent.chat(**options, **QUIET, extra_body=fields).choices
        assert re.fullmatch(pattern, choice.message.content), fields
        assert choice.finish_reason == "stop"
        (choice,) = agent.complete("<think></think>", **options, extra_body=fields).choices
        assert re.fullmatch(pattern, choice.text), fields


def test_a_json_object_is_one(agent, solo):
    soon = {solo.tokenizer.encode(sign)[1]: 6 for sign in '"}'}
    fields = {"response_format": {"type": "json_object"}, "logit_bias": soon} | QUIET
    choices = agent.chat(**fields, temperature=1, seed=0, n=6).choices
    finished = [choice.message.content for choice in choices if choice.finish_reason == "stop"]
    assert {type(json.loads(text)) for text in finished} == {dict}


def test_a_response_keeps_to_its_format_and_a_chats_scores_spell_its_text(agent):
    shape = {"format": {"type": "json_schema", "name": "pair", "schema": SCHEMA}}
    *_, last = agent.response_events(input="Hi", text=shape, reasoning={"effort": "none"})
    assert re.fullmatch(PAIR, last.response.output_text)
    assert (last.type, last.response.text.format.schema_) == ("response.completed", SCHEMA)
    (choice,) = agent.chat(**formatted(SCHEMA), **QUIET, logprobs=True).choices
    assert choice.message.content == last.response.output_text
    assert b"".join(bytes(e.bytes) for e in choice.logprobs.content).decode() == (
        choice.message.content
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_constraint_that_cannot_be_kept_is_refused_by_its_field(agent, stream):
    for param, cause, fields in (
        ("response_format", "uniqueItems", formatted({"type": "array", "uniqueItems": True})),
        ("response_format", "64 levels", formatted(nested(70))),
        ("response_format", "200 levels", formatted(nested(190) | {"a": [[[nested(197)]]]})),
        ("response_format", "too large", formatted({"enum": ["x" * 1000] * 1100})),
        ("response_format", "65536", formatted({"anyOf": [{}] * 70_000})),
        ("guided_json", "not valid JSON", {"guided_json": "{"}),
        ("structured_outputs.regex", "cannot be enforced", {"structured_outputs": {"regex": "("}}),
        ("guided_grammar", "cannot be enforced", {"guided_grammar": "start: missing"}),
        ("ebnf", "not valid GBNF", {"ebnf": "root ::= missing"}),
        ("ebnf", "too deeply", {"ebnf": "root ::= " + "(" * 5000}),
        ("ebnf", "256 rules", {"ebnf": 'root ::= "a"\n' * 300}),
    ):
        reply = agent.http.post("/v1/completions", json={"prompt": "Hi", "stream": stream} | fields)
        error = reply.json()["error"]
        assert (reply.status_code, error["param"]) == (400, param)
        assert cause in error["message"]


def test_grammars_that_take_long_hold_up_no_request_without_one(
    agent, agent_generator, monkeypatch
):
    stream, go = agent_generator.stream, threading.Event()

    def slow(prompt, **options):
        if options.get("regex"):
            go.wait(60)
        return stream(prompt, **options)

    monkeypatch.setattr(agent_generator, "stream", slow)
    with ThreadPoolExecutor(8) as pool:
        try:
            held = [pool.submit(agent.chat, extra_body={"regex": "("}) for _ in range(8)]
            agent.wait_for({"requests_queued": 6})
            for padding in ("", "x" * 100_000):
                assert agent.chat(max_tokens=3, user=padding).usage.completion_tokens == 3
            assert not any(each.done() for each in held)
        finally:
            go.set()
    assert {type(each.exception()) for each in held} == {openai.BadRequestError}
    agent.wait_for({"requests_queued": 0, "free_slots": 2})
