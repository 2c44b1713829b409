"""An earlier ssdc: `Ours` in a child process, under an interpreter that has that release."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peers.ours import Ours
from peers.peer import Example, Generate, Peer


class Baseline(Peer):
    speculative_settings = Ours.speculative_settings

    def __init__(self, work: Path, threads: int, bits: int, python: Path) -> None:
        super().__init__(work / "baseline", threads, bits)
        self._python = python.absolute()  # resolving the link would leave its environment
        self._ask: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        return f"earlier ssdc int{self.bits}"

    def prepare(self) -> None:
        self.work.mkdir(exist_ok=True)
        with self._child() as ask:
            ask("prepare")

    def load_seconds(self) -> float:
        with self._child() as ask:
            return float(ask("load_seconds"))

    @contextmanager
    def open(self, setting: str) -> Iterator[Generate]:
        with self._child() as ask:
            yield partial(ask, "generate", setting)

    def logits(self, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
        with self._child() as ask:
            yield from ask("logits", examples)

    @contextmanager
    def _child(self) -> Iterator[Callable[..., Any]]:
        """All settings share one, which the first to open keeps."""
        if self._ask:
            yield self._ask
            return
        with subprocess.Popen(
            [self._python, "-m", __name__, self.work, str(self.threads), str(self.bits)],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as child:
            self._ask = partial(_ask, child)
            try:
                yield self._ask
            finally:
                self._ask = None


def _ask(child: "subprocess.Popen[bytes]", *request: object) -> Any:
    assert child.stdin
    assert child.stdout
    try:
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        return pickle.load(child.stdout)
    except (BrokenPipeError, EOFError):
        raise SystemExit("The baseline failed; its error is above") from None


def _serve(ours: Ours) -> None:
    with os.fdopen(os.dup(1), "wb") as replies, ExitStack() as stack:
        os.dup2(2, 1)  # nothing that is printed may get among the replies
        actions: dict[str, Callable[..., object]] = {
            "prepare": ours.prepare,
            "load_seconds": ours.load_seconds,
            "generate": lambda setting, *order: stack.enter_context(ours.open(setting))(*order),
            "logits": lambda examples: list(ours.logits(examples)),
        }
        while True:
            try:
                action, *arguments = pickle.load(sys.stdin.buffer)
            except EOFError:
                return
            pickle.dump(actions[action](*arguments), replies)
            replies.flush()


if __name__ == "__main__":
    _serve(Ours(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
