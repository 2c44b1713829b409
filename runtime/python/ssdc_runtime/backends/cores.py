"""Keeping a CPU backend's work on some of the cores."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from ssdc_runtime._core import Call
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend


class PinnedBackend(OnnxRuntimeBackend):
    """The calling thread moves to `cores` for each graph. The graph's own threads stay there."""

    def __init__(self, cores: Collection[int], threads: int | None = None) -> None:
        super().__init__(min(threads or len(cores), len(cores)))
        self.cores = set(cores)

    def prepare(self, calls: Sequence[Call]) -> int:
        with self._visit():
            return super().prepare(calls)

    def run(self, step: int) -> None:
        with self._visit():
            super().run(step)

    @contextmanager
    def _visit(self) -> Iterator[None]:
        before = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, self.cores)
            yield
        finally:
            os.sched_setaffinity(0, before)


def other_cores(cores: Collection[int]) -> set[int]:
    """Those that are left for the target when the draft has `cores`."""
    if not hasattr(os, "sched_getaffinity"):
        raise ValueError("draft_device names cores, which this system cannot assign; use cpu")
    allowed = os.sched_getaffinity(0)
    if foreign := set(cores) - allowed:
        raise ValueError(
            f"draft_device names core {min(foreign)}, and this process may use only "
            + ", ".join(map(str, sorted(allowed)))
        )
    return allowed - set(cores)
