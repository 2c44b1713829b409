"""`ssdc serve` as a process."""

import os
import re
import signal
import socket
import subprocess
import sys

import openai
import pytest
from click.testing import CliRunner

from ssdc.cli import main


def test_it_serves_on_loopback_with_a_key_and_drains_on_sigterm(bundle, solo):
    command = [sys.executable, "-m", "ssdc", "serve", bundle, "--port=0", "--max-tokens=150"]
    environment = os.environ | {"SSDC_API_KEY": "secret"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            url = re.fullmatch(r"Serving bundle with 2 slots at (http://127.0.0.1:\d+/v1)\n", line)
            http = openai.DefaultHttpxClient(trust_env=False)
            with openai.OpenAI(base_url=url[1], api_key="wrong", http_client=http) as client:
                with pytest.raises(openai.AuthenticationError):
                    client.models.list()
                client.api_key = "secret"
                streams = [
                    client.completions.create(model="any", prompt="Hi", stream=True)
                    for _ in range(4)
                ]
                process.send_signal(signal.SIGTERM)
                texts = ["".join(chunk.choices[0].text for chunk in stream) for stream in streams]
            assert texts == [solo.generate("Hi", max_tokens=150).text] * 4
            assert process.wait(60) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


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
