"""What the server turns away, always in OpenAI's shape."""

import json

import openai
import pytest

TOOL = {"type": "function", "function": {"name": "add"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}

BAD_CHATS = [
    ("n", {"n": 0}),
    ("n", {"n": 129}),
    ("logit_bias", {"logit_bias": {"five": 10}}),
    ("logit_bias", {"logit_bias": {"999": 10}}),
    ("logit_bias", {"logit_bias": {"5": "ten"}}),
    ("stop_token_ids", {"stop_token_ids": [999]}),
    ("min_tokens", {"min_tokens": -1}),
    ("echo", {"echo": True}),
    ("functions", {"functions": [TOOL["function"]]}),
    ("response_format.type", {"response_format": {"type": "yaml"}}),
    ("response_format.json_schema", {"response_format": {"type": "json_schema"}}),
    ("guided_regex", {"regex": "a", "guided_regex": "b"}),
    ("reasoning_effort", {"reasoning_effort": "utmost"}),
    ("add_generation_prompt", {"add_generation_prompt": False}),
    ("temprature", {"temprature": 1}),
    ("temperature", {"temperature": -1}),
    ("temperature", {"temperature": "hot"}),
    ("top_p", {"top_p": 7}),
    ("max_completion_tokens", {"max_completion_tokens": 0}),
    ("mode", {"mode": "fast"}),
    ("stop", {"stop": [""]}),
    ("stop", {"stop": ["x"] * 65}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
    ("messages", {"messages": []}),
    ("messages[0].content", {"messages": [{"role": "user"}]}),
    ("messages[0].role", {"messages": [{"role": "robot", "content": "4"}]}),
    ("messages[0].content[0].type", {"messages": [{"role": "user", "content": [IMAGE]}]}),
]
BAD_COMPLETIONS = [
    ("max_tokens", {"max_tokens": 0}),
    ("n", {"prompt": ["a", "b"], "n": 65}),
    ("tools", {"tools": [TOOL]}),
    ("suffix", {"suffix": "end"}),
    ("best_of", {"best_of": 3}),
    ("logprobs", {"logprobs": True}),
    *(("prompt", {"prompt": p}) for p in ("", [], ["a"] * 129, [1, "a"], [999], [2**70], 7)),
]


@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_or_unsupported_field_is_named(served, stream):
    for create, cases in ((served.chat, BAD_CHATS), (served.complete, BAD_COMPLETIONS)):
        for param, fields in cases:
            with pytest.raises(openai.BadRequestError) as caught:
                create(stream=stream, extra_body=fields)
            assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
            assert param in caught.value.body["message"]
    assert served.complete().usage.completion_tokens == 16


def test_fields_that_change_nothing_are_accepted(served):
    reply = served.chat(
        max_tokens=8, n=1, tools=[], tool_choice="none", logit_bias={}, user="me", store=False,
        response_format={"type": "text"}, temperature=None, stop=None, reasoning_effort=None,
    )  # fmt: skip
    assert reply.choices == served.chat(max_tokens=8).choices


def test_a_prompt_past_the_context_is_refused_and_one_near_it_is_cut_short(served):
    with pytest.raises(openai.BadRequestError, match="context of 192") as caught:
        served.chat("x" * 200)
    assert caught.value.code == "context_length_exceeded"
    reply = served.complete([5] * 189, max_tokens=100)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (192, "length")


def test_broken_bodies_and_wrong_routes_are_answered_in_the_same_shape(served):
    bodies = [b"", b"{", b"[]", b"\xff", b"[" * 9999, b'{"prompt": "\\ud800"}']
    bodies.append(b'{"prompt": "a", "temperature": NaN}')
    replies = [(400, served.http.post("/v1/completions", content=body)) for body in bodies]
    replies += [(404, served.http.get(path)) for path in ("/v1/embeddings", "/v1/models/other")]
    replies.append((405, served.http.get("/v1/completions")))
    for status, reply in replies:
        assert reply.status_code == status
        assert reply.json()["error"].keys() == {"message", "type", "param", "code"}


def test_the_limit_on_a_body_holds_with_and_without_a_declared_length(start):
    served, body = start(max_body_bytes=100), json.dumps({"prompt": "Hi"}).encode().ljust(100)
    for content, status in ((body, 200), (body + b" ", 413), (iter([body, b" "]), 413)):
        reply = served.http.post("/v1/completions", content=content)
        assert reply.status_code == status
    assert "100 bytes" in reply.json()["error"]["message"]


def test_a_key_guards_everything_but_health(start):
    served = start(api_key="secret")
    for refused in (served.chat, served.complete, served.client.models.list):
        with pytest.raises(openai.AuthenticationError, match="API key") as caught:
            refused()
        assert caught.value.code == "invalid_api_key"
    for header in (b"secret", b"Basic secret", b"Bearer", b"Bearer secre", b"Bearer s\xe9cret"):
        assert served.http.get("/metrics", headers={b"Authorization": header}).status_code == 401
    assert served.http.get("/metrics").status_code == 401
    assert served.http.get("/health").json() == {"status": "ok"}
    served.client.api_key = "secret"
    assert served.complete().usage.completion_tokens == 16


def test_a_failed_generation_is_an_error_and_frees_its_slot(served, gate):
    gate.failure = RuntimeError("the device fell over")
    with pytest.raises(openai.InternalServerError, match="generation failed"):
        served.chat()
    with pytest.raises(openai.APIError, match="generation failed"):
        list(served.chat(stream=True))
    gate.failure = None
    assert served.complete().usage.completion_tokens == 16
    assert served.metrics().items() >= {("requests_total:error", 2), ("free_slots", 2)}
