"""From JSON to a checked body, or to a refusal that names the field at fault."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, TypeVar

import pydantic
from pydantic import model_validator

from ssdc_runtime import ArgumentError
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.guards import LONGEST_NAME, read_json

Neutral = Mapping[str, tuple[object, ...]]
FAIL_FAST = pydantic.Field(fail_fast=True)  # or each of a list's bad items would make an error


class Object(pydantic.BaseModel, extra="forbid", strict=True):
    """Any field may be null, which is the same as leaving it out."""

    IGNORED: ClassVar[tuple[str, ...]] = ()
    NEUTRAL: ClassVar[Neutral] = {}  # unsupported, but for these values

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
                kept[name[:LONGEST_NAME]], has_unknown = value, True
        return kept

    @classmethod
    @cache
    def _names(cls) -> frozenset[str]:
        return frozenset(field.alias or name for name, field in cls.model_fields.items())


class Request(Object):
    """A whole body."""

    model: str | None = None

    def needs_grammar(self) -> bool:
        return False

    def fields(self) -> dict[str, str]:
        """The field behind each of the generator's arguments, where their names differ."""
        return {}

    def blame(self, error: ArgumentError) -> ApiError:
        param, message = self.fields().get(error.argument, error.argument), str(error)
        if param not in message:
            message = f"{param}: {message}"
        code = "context_length_exceeded" if error.kind == "context_length" else None
        return ApiError(400, message, param=param, code=code)


_Request = TypeVar("_Request", bound=Request)


def refusal(param: str, reason: str) -> ApiError:
    """For a validator to raise about a field other than its own."""
    return ApiError(400, f"{param}: {reason}", param=param)


def parse(kind: type[_Request], body: bytes) -> _Request:
    try:
        return kind.model_validate(read_json(body))
    except pydantic.ValidationError as errors:
        found: list[Any] = errors.errors()
    # A field that is not supported often stands in for one that is then missing.
    error = found[0]
    if error["type"] == "missing":
        error = next((each for each in found if each["type"] == "extra_forbidden"), error)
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
