"""The bodies of requests. A field is honoured, or cannot change the output, or is refused."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

import pydantic
import pydantic_core
from pydantic import Field, field_validator, model_validator

from ssdc_runtime.options import Options
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.guards import check_structure
from ssdc_runtime.text.chat import Message

_MOST_STOPS = 64
_LONGEST_NAME = 100  # characters of an unknown key that an error repeats

_Neutral = Mapping[str, tuple[object, ...]]
_Count = Annotated[int, Field(ge=1)]
_Alternatives = Annotated[int, Field(ge=0, le=20)]


class _Object(pydantic.BaseModel, extra="forbid", strict=True):
    """Any field may be null, which is the same as leaving it out."""

    IGNORED: ClassVar[tuple[str, ...]] = ()
    NEUTRAL: ClassVar[_Neutral] = {}  # unsupported, but for these values

    @model_validator(mode="before")
    @classmethod
    def _drop_what_has_no_effect(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        kept, has_unknown = {}, False
        known, ignored, neutral = cls._names(), cls.IGNORED, cls.NEUTRAL
        for name, value in fields.items():
            if value is None or name in ignored or (name in neutral and value in neutral[name]):
                continue
            if name in known:
                kept[name] = value
            elif not has_unknown:  # pydantic would make an error of each, and one is reported
                kept[name[:_LONGEST_NAME]], has_unknown = value, True
        return kept

    @classmethod
    @cache
    def _names(cls) -> frozenset[str]:
        return frozenset(cls.model_fields)


class _StreamOptions(_Object):
    IGNORED = ("include_obfuscation",)

    include_usage: bool = False


class _TextPart(_Object):
    IGNORED = ("cache_control", "prompt_cache_breakpoint")

    type: Literal["text"]
    text: str


_Parts = Annotated[list[_TextPart], Field(fail_fast=True)]


class _Message(_Object):
    IGNORED = ("annotations", "parsed")
    NEUTRAL: ClassVar[_Neutral] = {"tool_calls": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, pydantic.GetPydanticSchema(lambda _, schema: schema(_Parts))]
    name: str | None = None

    @field_validator("content", mode="wrap")
    @classmethod
    def _as_text(cls, content: object, parts: pydantic.ValidatorFunctionWrapHandler) -> str:
        return content if isinstance(content, str) else "\n".join(p.text for p in parts(content))

    def for_template(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": self.content} | ({"name": self.name} if self.name else {})


class Body(_Object):
    """What both endpoints take. The generator checks the ranges of its options."""

    IGNORED = (
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    )
    NEUTRAL: ClassVar[_Neutral] = {
        "best_of": (1,),
        "echo": (False,),
        "function_call": ("none", "auto"),
        "functions": ([],),
        "logit_bias": ({},),
        "modalities": (["text"],),
        "n": (1,),
        "response_format": ({"type": "text"},),
        "suffix": ("",),
        "tool_choice": ("none", "auto"),
        "tools": ([],),
    }

    PROMPT: ClassVar[str] = "prompt"  # the field that holds it

    model: str | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: Annotated[list[str], Field(max_length=_MOST_STOPS, fail_fast=True)] | None = None
    # These are not OpenAI's.
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    deterministic: bool | None = None
    mode: str | None = None
    verify: str | None = None
    depth: int | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    def options(self, defaults: Options) -> Options:
        given = {name: getattr(self, name, None) for name in Options.__annotations__}
        given["max_tokens"] = self.max_completion_tokens or self.max_tokens
        given = {name: value for name, value in given.items() if value is not None}
        return cast(Options, {**defaults, **given, "logprobs": self.alternatives()})

    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to report, or None for no log-probabilities at all."""
        raise NotImplementedError


class ChatBody(Body):
    PROMPT: ClassVar[str] = "messages"

    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    logprobs: bool = False
    top_logprobs: _Alternatives = 0

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, others: pydantic.ValidationInfo) -> int:
        if count and not others.data.get("logprobs"):
            raise ValueError("it needs `logprobs` to be true")
        return count

    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


class CompletionBody(Body):
    prompt: pydantic.SkipValidation[str | list[int]]  # `_only_one` checks it, without a copy
    logprobs: _Alternatives | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _only_one(cls, prompt: object) -> object:
        if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
            if len(prompt) > 1:
                raise ValueError("several prompts are not supported; send a request for each")
            prompt = prompt[0]
        is_ids = isinstance(prompt, list) and set(map(type, prompt)) <= {int}
        if not is_ids and not isinstance(prompt, str):
            raise ValueError("it must be text or a list of token ids")
        return prompt

    def options(self, defaults: Options) -> Options:
        options = super().options(defaults)
        return options | {"max_tokens": options.get("max_tokens") or 16}  # OpenAI's default

    def alternatives(self) -> int | None:
        return self.logprobs


_Body = TypeVar("_Body", bound=Body)


def parse(kind: type[_Body], body: bytes) -> _Body:
    check_structure(body)
    try:
        document = pydantic_core.from_json(body)
    except ValueError as cause:
        raise ApiError(400, f"the body: Invalid JSON: {cause}") from None
    try:
        return kind.model_validate(document)
    except pydantic.ValidationError as errors:
        error: Mapping[str, Any] = errors.errors()[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    param = path.removeprefix(".") or None
    if error["type"] == "extra_forbidden":
        message = f"{param} is not supported"
        if neutral := kind.NEUTRAL.get(param or ""):
            message += f", except as {' or '.join(map(json.dumps, neutral))}"
        raise ApiError(400, message, param=param, code="unsupported_parameter")
    message = f"{param or 'the body'}: {error['msg'].removeprefix('Value error, ')}"
    if param and not isinstance(error["input"], dict | list):
        message += f" (found {json.dumps(error['input']):.60})"
    raise ApiError(400, message, param=param)
