"""A request's keyword arguments, checked for type. The core checks their ranges."""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from ssdc_runtime import _core
from ssdc_runtime.constraints.demands import SURROGATE, read_demands
from ssdc_runtime.errors import ArgumentError, flag, shown

_INT32 = range(-(2**31), 2**31)
_MOST_STOPS = 1024
_LONGEST_STOP = 16_384  # characters
_OUR_OWN = (  # the core knows only ids
    *("stop", "parse_special", "template_kwargs", "continue_final_message", "split_reasoning"),
    *("json_schema", "regex", "grammar", "tools", "tool_choice", "parallel_tool_calls"),
)
_MOST_IDS = 2**20  # more than any vocabulary has
_WHOLE_NUMBERS = (
    *("max_tokens", "min_tokens", "top_k", "seed", "depth", "guesses"),
    *("logprobs", "prompt_logprobs"),
)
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
    logit_bias: Mapping[int, float] | None
    min_tokens: int | None
    ignore_eos: bool | None
    stop_token_ids: Sequence[int] | None
    prompt_logprobs: int | None
    cache_salt: str | None
    template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool | None
    split_reasoning: bool | None
    json_schema: Mapping[str, Any] | str | bool | type | None
    regex: str | None
    grammar: str | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None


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
    read_demands(options)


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
    return flag("parse_special", options.get("parse_special"))


def _convert(name: str, value: object) -> object:
    if name in _CHOICES:
        return _choice(name, value, _CHOICES[name])
    if name in ("deterministic", "ignore_eos"):
        return flag(name, value)
    if name == "cache_salt":
        if not isinstance(value, str) or SURROGATE.search(value):  # it is a secret, so not shown
            raise ArgumentError(f"{name} must be a string of valid text", name)
        return value
    if name == "stop_token_ids":
        if not isinstance(value, Collection) or isinstance(value, str | bytes | Mapping):
            raise ArgumentError(f"{name} is {shown(value)}, and must be a list of token ids", name)
        return _token_ids(name, value)
    if name == "logit_bias":
        if not isinstance(value, Mapping):
            raise ArgumentError(f"{name} is {shown(value)}, and must map ids to numbers", name)
        tokens = _token_ids(name, value)
        return {n: _number(name, bias) for n, bias in zip(tokens, value.values(), strict=True)}
    if name in _WHOLE_NUMBERS:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ArgumentError(f"{name} is {shown(value)}, and must be a whole number", name)
        if name == "top_k" and int(value) == -1:  # as other servers spell "off"
            return 0
        return int(value) % 2**64 if name == "seed" else max(_INT32[0], min(int(value), _INT32[-1]))
    return _number(name, value)


def _token_ids(name: str, values: Collection[object]) -> list[int]:
    tokens = []
    for token in islice(values, _MOST_IDS + 1):
        if isinstance(token, bool) or not isinstance(token, Integral) or int(token) not in _INT32:
            raise ArgumentError(f"{name} has {shown(token)}, which is not a token id", name)
        tokens.append(int(token))
    if len(tokens) > _MOST_IDS:
        raise ArgumentError(f"{name} may have at most {_MOST_IDS} token ids", name)
    return tokens


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentError(f"{name} is {shown(value)}, and must be a number", name)
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(
            f"{name} is {shown(value)}, and must be a number that a float can hold", name
        ) from None


def _choice(name: str, value: object, choices: type[Enum]) -> Enum:
    if not isinstance(value, str) or value not in choices.__members__:
        raise ArgumentError(
            f"{name} is {shown(value)}, and must be {' or '.join(choices.__members__)}", name
        )
    return choices[value]
