"""pydantic-ai's agents, over chat completions and over responses."""

from typing import Literal

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput, Tool, ToolOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


class Person(BaseModel):
    name: str
    age: int


class Reading(BaseModel):
    degrees: int


@pytest.fixture(params=[OpenAIChatModel, OpenAIResponsesModel], ids=["chat", "responses"])
def model(url, request):
    return request.param("any", provider=OpenAIProvider(base_url=url, api_key="secret"))


@pytest.mark.parametrize("output", [ToolOutput, NativeOutput])
def test_typed_output_needs_no_second_try_streamed_and_not(model, output):
    agent = Agent(model, output_type=output(Person), retries=0)
    question, expected = "Extract the person: Maria is 31.", Person(name="Maria", age=31)
    assert agent.run_sync(question).output == expected
    assert agent.run_stream_sync(question).get_output() == expected


def test_an_agent_calls_its_tool_and_answers_from_the_result(model):
    asked = []

    def temperature(city: Literal["Oslo", "Lima", "Cairo"]) -> str:
        """Gives the temperature in a city."""
        asked.append(city)
        return f"It is 37 degrees in {city}."

    def settings(_):  # a small model seldom decides well whether to call
        allowed = ["temperature", "time"]
        return {"tool_choice": "none" if asked else allowed, "parallel_tool_calls": False}

    tools = [temperature, Tool(lambda: "Noon", name="time"), Tool(lambda: "Dry", name="weather")]
    output = NativeOutput(Reading)
    agent = Agent(model, tools=tools, output_type=output, model_settings=settings, retries=0)
    assert agent.run_sync("What is the temperature in Lima?").output == Reading(degrees=37)
    assert asked == ["Lima"]
