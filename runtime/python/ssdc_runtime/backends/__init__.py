"""Backends. Each knows one kind of device, and nothing of language models.

Ours are in C++, and the classes here give them their libraries from Python's packages. A round
enters Python only for a backend that is written in it, or a subclass that overrides an operation.
"""

from collections.abc import Sequence
from typing import Protocol

from ssdc_runtime._core import Call


class Backend(Protocol):
    """The Python side of runtime/include/ssdc/backend.h, which states the contract."""

    def allocate(self, buffer: str, size: int) -> None: ...

    def prepare(self, calls: Sequence[Call]) -> int: ...

    def write(self, buffer: str, offset: int, data: bytes) -> None: ...

    def read(self, buffer: str, offset: int, size: int) -> bytes: ...

    def copy(self, to: str, to_offset: int, source: str, source_offset: int, size: int) -> None: ...

    def zero(self, buffer: str) -> None: ...

    def run(self, step: int) -> None: ...
