"""LangChain's ChatOpenAI, over chat completions and over responses."""

import operator
from functools import reduce
from typing import Literal

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel


class Person(BaseModel):
    """Someone who is named in a text."""

    name: str
    age: int


class Reading(BaseModel):
    """A temperature."""

    degrees: int


@tool
def temperature(city: Literal["Oslo", "Lima", "Cairo"]) -> str:
    """Gives the temperature in a city."""
    return f"It is 37 degrees in {city}."


@pytest.fixture(params=["chat", "responses"])
def model(url, request):
    settings = {"max_retries": 0, "use_responses_api": request.param == "responses"}
    return ChatOpenAI(model="any", base_url=url, api_key="secret", **settings)


def test_a_streamed_answer_is_the_whole_one(model):
    question = "What is the capital of France? Answer in one sentence."
    whole = model.invoke(question)
    assert "Paris" in whole.text
    assert whole.usage_metadata["output_tokens"] > 0
    assert "".join(chunk.text for chunk in model.stream(question)) == whole.text


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output_is_parsed(model, method):
    extractor = model.with_structured_output(Person, method=method)
    assert extractor.invoke("Extract the person: Maria is 31.") == Person(name="Maria", age=31)


def test_a_streamed_call_runs_and_its_result_is_used(model):
    chat = [HumanMessage("What is the temperature in Lima?")]
    calling = model.bind_tools([temperature], tool_choice="any", parallel_tool_calls=False)
    reply = reduce(operator.add, calling.stream(chat))
    (call,) = reply.tool_calls
    assert (call["name"], call["args"]) == ("temperature", {"city": "Lima"})
    chat += [reply, temperature.invoke(call)]
    assert model.with_structured_output(Reading).invoke(chat) == Reading(degrees=37)
