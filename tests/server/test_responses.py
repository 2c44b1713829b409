"""/v1/responses, through OpenAI's client."""

import openai
import pytest
from openai.types.responses import Response

HI = [{"role": "user", "content": "Hi"}]


def test_an_answer_is_the_chats_and_its_events_build_it(served, solo):
    chat = [{"role": "system", "content": "Be kind"}, *HI]
    expected, size = solo.generate(chat, max_tokens=12), len(solo.tokenizer.encode(chat))
    fields = {"instructions": "Be kind", "input": "Hi", "max_output_tokens": 12}
    whole = Response.model_validate(served.http.post("/v1/responses", json=fields).json())
    assert (whole.output_text, whole.status) == (expected.text, "incomplete")
    assert whole.incomplete_details.reason == "max_output_tokens"
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (size, 12)

    events = served.response_events(**fields)
    assert "".join(e.delta for e in events if e.type.endswith("text.delta")) == expected.text
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        "incomplete",
    ]
    assert events[-1].response.output_text == expected.text


def test_its_output_comes_back_as_input(served, solo):
    first = served.respond(input=HI, max_output_tokens=4)
    more = {"role": "user", "content": [{"type": "input_text", "text": "More"}]}
    chat = [*HI, {"role": "assistant", "content": first.output_text}, more | {"content": "More"}]
    second = served.respond(input=[*HI, *first.output, more], max_output_tokens=9)
    assert second.output_text == solo.generate(chat, max_tokens=9).text


def test_what_needs_state_or_openais_own_tools_is_refused_by_name(served):
    image = {"type": "input_image", "image_url": "data:,"}
    for param, fields in (
        ("previous_response_id", {"previous_response_id": "resp_1"}),
        ("conversation", {"conversation": "conv_1"}),
        ("background", {"background": True}),
        ("tools[0].type", {"tools": [{"type": "web_search"}]}),
        ("input[0]", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("input[0].content[0].type", {"input": [{"role": "user", "content": [image]}]}),
        ("input", {"input": "x" * 200}),
        ("max_output_tokens", {"max_output_tokens": 0}),
    ):
        with pytest.raises(openai.BadRequestError) as caught:
            served.respond(**{"input": "Hi"} | fields)
        assert caught.value.param == param


def test_a_failure_ends_the_events(served, gate):
    gate.failure = RuntimeError("the device fell over")
    with pytest.raises(openai.APIError, match="generation failed"):
        list(served.respond(input="Hi", stream=True))
    *_, error, last = served.response_events(input="Hi")
    assert (error.type, last.response.status) == ("error", "failed")
