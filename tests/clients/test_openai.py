"""OpenAI's client, on what a toy cannot show: that the answers are the right ones."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

EXTRACT = [{"role": "user", "content": "Extract the person: Maria is 31 and lives in Zürich."}]
ASK = {"role": "user", "content": "What is the temperature in Lima?"}
CALL_ONCE = {"tool_choice": "required", "parallel_tool_calls": False}
NO_CALL = {"tool_choice": "none"}  # a small model seldom decides well whether to call
RESULT = "It is 37 degrees in Lima."


class Person(BaseModel):
    name: str
    age: int
    city: Literal["São Paulo", "Zürich", "東京"]


class Temperature(BaseModel):
    """Gives the temperature in a city."""

    city: Literal["Oslo", "Lima", "Cairo"]


class Reading(BaseModel):
    degrees: int


TOOLS = [openai.pydantic_function_tool(Temperature, name="temperature")]


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=url, api_key="secret", max_retries=0) as client:
        yield client


def test_chats_and_responses_are_parsed(client):
    expected = Person(name="Maria", age=31, city="Zürich")
    reply = client.chat.completions.parse(model="any", messages=EXTRACT, response_format=Person)
    assert reply.choices[0].message.parsed == expected
    response = client.responses.parse(model="any", input=EXTRACT, text_format=Person)
    assert response.output_parsed == expected


def test_any_json_object_has_sensible_keys(client):
    messages = [{"role": "user", "content": "Extract name and age as JSON: Tom is 45."}]
    reply = client.chat.completions.create(
        model="any", messages=messages, response_format={"type": "json_object"}
    )
    assert json.loads(reply.choices[0].message.content).keys() == {"name", "age"}


def test_a_chat_streams_a_call_and_then_uses_its_result(client):
    def choice(messages, **fields):
        stream = client.chat.completions.stream
        with stream(model="any", messages=messages, tools=TOOLS, **fields) as events:
            return events.get_final_completion().choices[0]

    first = choice([ASK], **CALL_ONCE)
    (call,) = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    assert call.function.parsed_arguments == Temperature(city="Lima")
    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    last = choice([ASK, first.message, result], **NO_CALL, response_format=Reading)
    assert (last.message.parsed, last.finish_reason) == (Reading(degrees=37), "stop")


def test_a_response_streams_a_call_and_then_uses_its_result(client):
    def response(items, **fields):
        with client.responses.stream(model="any", input=items, tools=TOOLS, **fields) as events:
            return events.get_final_response()

    (call,) = response([ASK], **CALL_ONCE).output
    assert call.parsed_arguments == Temperature(city="Lima")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    last = response([ASK, call, result], **NO_CALL, text_format=Reading)
    assert last.output_parsed == Reading(degrees=37)
