"""What a schema lets a model write, in the words that libraries give it."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

from ssdc_runtime import ArgumentError
from toys.schemas import DIGIT

A, B = ({"type": "object", "properties": {key: DIGIT}, "required": [key]} for key in "ab")
BOTH = '{"a": 1, "b": 2}'
TEXT = {"type": "string"}


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Home(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


class File(pydantic.BaseModel):
    format: Path
    data: bytes


@pytest.mark.parametrize(
    ("schema", "text", "is_allowed"),
    [
        (A, '{"a": 1}', True),
        (A, BOTH, False),
        ({"type": "array", "items": {"anyOf": [A, B]}}, f"[{BOTH}]", False),
        (A | {"additionalProperties": True}, BOTH, True),
        (A | {"minProperties": 2}, BOTH, True),
        (A | {"required": ["a", "b"]}, BOTH, True),
        ({"allOf": [A, B]}, BOTH, True),
        (A | {"$ref": "#/$defs/b", "$defs": {"b": B}}, BOTH, True),
        ({"type": "object", "properties": {}}, BOTH, True),
        (Home, '{"pet": {"kind": "dog"}}', True),
        (Home, '{"pet": {}}', False),
        (File, '{"format": "a/b", "data": "c"}', True),
        ({"type": "array", "items": DIGIT, "uniqueItems": False}, "[1, 1]", True),
        ({"type": "object", "propertyNames": TEXT}, BOTH, True),
        ({"const": {"format": "path"}}, '{"format": "path"}', True),
        ({"properties": {"a": TEXT}}, json.dumps({"a": "São 東 🙂"}), True),
        (TEXT, r'"\ud83d"', False),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_a_schema_allows(generator, say, schema, text, is_allowed):
    say(generator, text)
    before = repr(schema)
    if is_allowed:
        assert generator.generate("Hi", json_schema=schema).text == text
    else:
        with pytest.raises(ArgumentError, match="the mask allows no token"):
            generator.generate("Hi", json_schema=schema)
    assert repr(schema) == before
