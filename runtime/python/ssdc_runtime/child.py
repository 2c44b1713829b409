"""Calling a function in a process of its own, so that a crash or a hang is only an error here."""

import faulthandler
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import answer; answer()"
_LOG_LINES = 40


class ChildError(Exception):
    """`log` is the end of what the child printed."""

    def __init__(self, message: str, log: list[str]) -> None:
        super().__init__(message)
        self.log = log


def call_in_child(function: Callable[..., Any], *arguments: Any, seconds: float) -> Any:
    """The arguments and the result travel as JSON. A child must also exit cleanly."""
    with tempfile.TemporaryDirectory() as folder:
        request, log = Path(folder, "request"), Path(folder, "log")
        request.write_text(json.dumps([function.__module__, function.__name__, arguments]))
        with log.open("wb") as file:
            try:
                status = subprocess.run(
                    [sys.executable, "-u", "-c", _PROGRAM, folder, *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    env=os.environ | {"HF_HUB_OFFLINE": "1"},
                    timeout=seconds,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
        if status == 0 and (result := Path(folder, "result")).exists():
            return json.loads(result.read_text())
        lines = log.read_text(errors="replace").strip().splitlines()
    if status is None:
        problem = f"it did not end within {seconds:g} s"
    elif status < 0:
        problem = f"it crashed: {signal.strsignal(-status)} (signal {-status})"
    else:
        problem = f"it ended with status {status}"
    # This list of faulthandler's is one very long line.
    lines = [line for line in lines if line and not line.startswith("Extension modules:")]
    raise ChildError(problem, lines[-_LOG_LINES:])


def answer() -> None:
    """The child's side."""
    faulthandler.enable(all_threads=False)
    folder = Path(sys.argv[1])
    module, name, arguments = json.loads((folder / "request").read_text())
    result = getattr(importlib.import_module(module), name)(*arguments)
    (folder / "result").write_text(json.dumps(result))
