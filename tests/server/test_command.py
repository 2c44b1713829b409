"""`ssdc serve` as a process."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from typing import Literal

import openai
import pydantic
import pytest
from click.testing import CliRunner

from ssdc.cli import main


class Place(pydantic.BaseModel):
    city: Literal["Zürich", "東京"]
    is_far: bool


@contextmanager
def serving(bundle, *flags):
    """The process, and a client that has its key."""
    command = [sys.executable, "-m", "ssdc", "serve", bundle, "--port=0", *flags]
    environment = os.environ | {"SSDC_API_KEY": "secret"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            url = re.fullmatch(
                rf"Serving {bundle.name} with 2 slots at (http://127.0.0.1:\d+/v1)\n", line
            )
            http = openai.DefaultHttpxClient(trust_env=False)
            with openai.OpenAI(base_url=url[1], api_key="secret", http_client=http) as client:
                yield process, client
        finally:
            process.kill()


def test_it_serves_on_loopback_with_a_key_and_drains_on_sigterm(bundle, solo):
    with serving(bundle, "--max-tokens=150") as (process, client):
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()
        streams = [
            client.completions.create(model="any", prompt="Hi", stream=True) for _ in range(4)
        ]
        process.send_signal(signal.SIGTERM)
        texts = ["".join(chunk.choices[0].text for chunk in stream) for stream in streams]
        assert texts == [solo.generate("Hi", max_tokens=150).text] * 4
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()


@pytest.mark.slow
def test_openais_client_parses_models_and_runs_a_tool(agent_bundle, agent_generator):
    chat, tool = [{"role": "user", "content": "Hi"}], openai.pydantic_function_tool(Place)
    asked = {"model": "any", "messages": chat, "reasoning_effort": "none"}
    with serving(agent_bundle, "--reasoning=split", "--cors-origin=*") as (_, client):
        message = client.chat.completions.parse(**asked, response_format=Place).choices[0].message
        assert isinstance(message.parsed, Place)
        response = client.responses.parse(
            model="any", input="Hi", text_format=Place, reasoning={"effort": "none"}
        )
        assert response.output_parsed == message.parsed

        calling = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
        with client.chat.completions.stream(**asked, **calling) as stream:
            (choice,) = stream.get_final_completion().choices
        (call,) = choice.message.tool_calls
        assert (type(call.function.parsed_arguments), choice.finish_reason) == (Place, "tool_calls")
        chat += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}]
        chunks = client.chat.completions.create(**asked, tools=[tool], max_tokens=9, stream=True)
        quiet = {"template_kwargs": {"enable_thinking": False}}
        chat[1] = choice.message.model_dump(exclude_none=True)
        expected = agent_generator.generate(chat, tools=[tool], max_tokens=9, **quiet)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text

        reply = client.chat.completions.with_raw_response.create(
            model="any",
            messages=[chat[0], {"role": "assistant", "content": "<think>"}],
            max_tokens=9,
            extra_body={"continue_final_message": True},
            extra_headers={"Origin": "http://localhost:3000"},
        )
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        message = reply.parse().choices[0].message
        assert message.reasoning_content
        assert not message.content


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--api-key=", "must not be empty"),
        ("--max-queue=-1", "max_queue is -1"),
        ("--drain-seconds=inf", "drain_seconds is inf"),
        ("--cors-origin=http://localhost/", "with no path"),
        ("--top-p=7", "top_p is 7"),
        ("--depth=99", "depth is 99"),
        ("--port={taken}", "cannot listen on 127.0.0.1 port"),
    ],
)
def test_a_mistake_ends_in_a_message(bundle, flag, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = ["serve", str(bundle), "--port=0", flag.format(taken=taken.getsockname()[1])]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.stderr


def test_without_its_extra_only_the_server_is_missed(bundle):
    program = "import sys; sys.modules.update(fastapi=None, uvicorn=None); import ssdc.cli"
    program += "; ssdc.cli.main()"
    result = subprocess.run([sys.executable, "-c", program, "serve", bundle], capture_output=True)
    assert result.returncode == 1
    assert b'pip install ".[serve]"' in result.stderr
    assert b"Traceback" not in result.stderr
