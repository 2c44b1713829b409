"""A C++ backend in an ordinary class, which an application may subclass."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from ssdc_runtime import _core

_P = ParamSpec("_P")
_R = TypeVar("_R")


def forwarded(method: Callable[Concatenate[Any, _P], _R]) -> Callable[Concatenate[Any, _P], _R]:
    return wraps(method)(lambda self, /, *args, **named: method(self.native, *args, **named))


class NativeBackend:
    def __init__(self, native: _core.Backend) -> None:
        self.native = native

    allocate = forwarded(_core.Backend.allocate)
    prepare = forwarded(_core.Backend.prepare)
    finish_loading = forwarded(_core.Backend.finish_loading)
    write = forwarded(_core.Backend.write)
    read = forwarded(_core.Backend.read)
    copy = forwarded(_core.Backend.copy)
    zero = forwarded(_core.Backend.zero)
    run = forwarded(_core.Backend.run)


def unwrapped(backend: object) -> object:
    """What the core should call: the C++ backend itself, unless an operation is overridden."""
    is_plain = isinstance(backend, NativeBackend) and all(
        getattr(getattr(backend, name), "__func__", None) is operation
        for name, operation in vars(NativeBackend).items()
        if not name.startswith("_")
    )
    return vars(backend)["native"] if is_plain else backend
