"""A request's keyword arguments, checked for type. The core checks their ranges."""

from collections.abc import Sequence
from enum import Enum
from itertools import islice
from numbers import Integral, Real
from typing import Literal, TypedDict

from ssdc_runtime import _core
from ssdc_runtime.errors import ArgumentError, shown

_INT32 = range(-(2**31), 2**31)
_MOST_STOPS = 1024
_LONGEST_STOP = 16_384  # characters
_OUR_OWN = ("stop", "parse_special")  # the core knows only ids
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
    parse_special: bool | None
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
                f"unknown option {shown(name)}; there are {', '.join(Options.__annotations__)}",
                name,
            )
        if value is not None and name not in _OUR_OWN:
            setattr(core, name, _convert(name, value))
    return core


def check_options(options: Options) -> None:
    """Raise ArgumentError for whatever no bundle would accept."""
    _core.check_options(apply_options(options, _core.Options()))
    stop_strings(options)
    parses_special(options)


def stop_strings(options: Options) -> list[str]:
    stop = options.get("stop")
    strings = [] if stop is None else [stop] if isinstance(stop, str) else stop
    if isinstance(strings, Sequence) and list(islice(strings, _MOST_STOPS, _MOST_STOPS + 1)):
        raise ArgumentError(
            f"stop is {shown(stop)}, and may have at most {_MOST_STOPS} strings", "stop"
        )
    if not isinstance(strings, Sequence) or not all(isinstance(s, str) and s for s in strings):
        raise ArgumentError(
            f"stop is {shown(stop)}, and must be strings that are not empty", "stop"
        )
    if (longest := max(map(len, strings), default=0)) > _LONGEST_STOP:
        raise ArgumentError(
            f"stop has a string of {longest} characters, and each may have at most {_LONGEST_STOP}",
            "stop",
        )
    return list(strings)


def parses_special(options: Options) -> bool:
    value = options.get("parse_special")
    return value is not None and _flag("parse_special", value)


def _convert(name: str, value: object) -> object:
    if name in _CHOICES:
        return _choice(name, value, _CHOICES[name])
    if name == "deterministic":
        return _flag(name, value)
    if name in ("max_tokens", "top_k", "seed", "depth", "logprobs", "guesses"):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ArgumentError(f"{name} is {shown(value)}, and must be a whole number", name)
        return int(value) % 2**64 if name == "seed" else max(_INT32[0], min(int(value), _INT32[-1]))
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentError(f"{name} is {shown(value)}, and must be a number", name)
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(
            f"{name} is {shown(value)}, and must be a number that a float can hold", name
        ) from None


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{name} is {shown(value)}, and must be True or False", name)
    return value


def _choice(name: str, value: object, choices: type[Enum]) -> Enum:
    if not isinstance(value, str) or value not in choices.__members__:
        raise ArgumentError(
            f"{name} is {shown(value)}, and must be {' or '.join(choices.__members__)}", name
        )
    return choices[value]
