"""Edits a JSON Schema to say what its author meant, in words that llguidance knows.

No edit lets in a value that the schema kept out.
"""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

# These say what a string is for, and any text is valid.
_IDLE_FORMATS = ("binary", "password", "path", "file-path", "directory-path")
_OPENING = {"additionalProperties", "patternProperties", "minProperties", "enum", "const"}
_OF_PARTS = {*_OPENING, "properties", "required", "items", "prefixItems"}
_GROUPS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS = ("prefixItems", "anyOf", "oneOf", "allOf")


def parts(schema: object) -> Iterator[Schema]:
    """The schema and those within it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for name in (*_GROUPS, *_LISTS):
        if isinstance(group := schema.get(name), dict | list):
            inner += group.values() if isinstance(group, dict) else group
    for part in inner:
        yield from parts(part)


def tidy(schema: Schema, *, is_function: bool = False) -> None:
    """An object that lists its properties gets no others, or a model would go on inventing some.

    So does a function that lists none.
    """
    found = list(parts(schema))
    is_combined = any(map(_combines, found))  # one part may then list what another lacks
    for part in found:
        _drop_idle_keywords(part)
        _require_discriminator(part)
        is_arguments = is_function and part is schema
        is_listing = is_arguments or (part.get("properties") and not is_combined)
        if is_listing and _only_lists(part):
            part["additionalProperties"] = False


def _combines(schema: Schema) -> bool:
    """Whether it holds a value to several schemas at once."""
    others = schema.keys() & {"$ref", "anyOf"}
    has_own = bool(schema.keys() & _OF_PARTS)
    return "allOf" in schema or "oneOf" in schema or len(others) + has_own > 1


def _only_lists(schema: Schema) -> bool:
    listed, required = schema.get("properties"), schema.get("required", [])
    if not isinstance(listed, dict) or not isinstance(required, list):
        return False
    is_open = schema.keys() & _OPENING or _combines(schema)
    return not is_open and all(str(name) in listed for name in required)


def _drop_idle_keywords(schema: Schema) -> None:
    if schema.get("format") in _IDLE_FORMATS:
        del schema["format"]
    if schema.get("uniqueItems") is False:
        del schema["uniqueItems"]
    if schema.get("propertyNames") in (True, {}, {"type": "string"}):
        del schema["propertyNames"]


def _require_discriminator(schema: Schema) -> None:
    """pydantic needs it to read a union, though a member that gives it a default does not."""
    discriminator, required = schema.get("discriminator"), schema.get("required", [])
    name = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    if "oneOf" in schema and isinstance(name, str) and isinstance(required, list):
        schema["required"] = required if name in required else [*required, name]
