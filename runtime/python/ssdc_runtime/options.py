"""A request's keyword arguments, checked for type. The core checks their ranges."""

from collections.abc import Sequence
from enum import Enum
from numbers import Integral, Real
from typing import Literal, TypedDict

from ssdc_runtime import _core
from ssdc_runtime.errors import ArgumentError

_INT32 = range(-(2**31), 2**31)
_CHOICES: dict[str, type[Enum]] = {
    "mode": _core.Mode,
    "verify": _core.Verify,
    "fan_out": _core.FanOut,
    "fallback": _core.Fallback,
}


class Options(TypedDict, total=False):
    """docs/runtime.md describes each. One that is left out or None takes its default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    deterministic: bool | None
    mode: Literal["plain", "sd", "ssd"] | None
    verify: Literal["coupled", "rejection"] | None
    depth: int | None
    logprobs: int | None
    guesses: int | None
    fan_out: Literal["likeliest", "geometric", "uniform"] | None
    fallback: Literal["auto", "redraft", "lookup"] | None
    saguaro: float | None


def apply_options(options: Options, core: _core.Options) -> _core.Options:
    """Set what was given on top of the bundle's defaults."""
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise ArgumentError(
                f"unknown option {name!r}; there are {', '.join(Options.__annotations__)}", name
            )
        if value is not None and name != "stop":
            setattr(core, name, _convert(name, value))
    return core


def check_options(options: Options) -> None:
    """Raise ArgumentError for whatever no bundle would accept."""
    _core.check_options(apply_options(options, _core.Options()))
    stop_strings(options)


def stop_strings(options: Options) -> list[str]:
    stop = options.get("stop")
    strings = [] if stop is None else [stop] if isinstance(stop, str) else stop
    if not isinstance(strings, Sequence) or not all(isinstance(s, str) and s for s in strings):
        raise ArgumentError(f"stop is {stop!r}, and must be strings that are not empty", "stop")
    return list(strings)


def _convert(name: str, value: object) -> object:
    if name in _CHOICES:
        return _choice(name, value, _CHOICES[name])
    if name == "deterministic":
        if not isinstance(value, bool):
            raise ArgumentError(f"deterministic is {value!r}, and must be True or False", name)
        return value
    if name in ("max_tokens", "top_k", "seed", "depth", "logprobs", "guesses"):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ArgumentError(f"{name} is {value!r}, and must be a whole number", name)
        return int(value) % 2**64 if name == "seed" else max(_INT32[0], min(int(value), _INT32[-1]))
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentError(f"{name} is {value!r}, and must be a number", name)
    return float(value)


def _choice(name: str, value: object, choices: type[Enum]) -> Enum:
    if not isinstance(value, str) or value not in choices.__members__:
        raise ArgumentError(
            f"{name} is {value!r}, and must be {' or '.join(choices.__members__)}", name
        )
    return choices[value]
