"""`ssdc serve` on loopback, with a real model. scripts/test-clients runs these tests."""

import os
import re
import subprocess
import time

import pytest

BUNDLE = os.environ.get("SSDC_CLIENTS_BUNDLE")
collect_ignore_glob = [] if BUNDLE else ["test_*.py"]  # the usual environment lacks the clients


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    command = ["ssdc", "serve", BUNDLE, "--port=0", "--threads=1", "--api-key=secret"]
    command += ["--temperature=0", "--max-tokens=120"]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as server:
        try:
            while not (found := re.search(r"^Serving .* at (\S+)\n", log.read_text(), re.M)):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield found[1]
        finally:
            server.terminate()
    assert "Traceback" not in log.read_text()
