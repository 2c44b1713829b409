"""Where white space goes in the JSON of a schema."""

from ssdc_runtime.constraints.schemas import Schema, parts

# One way to lay out JSON, so that all of its punctuation is forced.
_FIXED = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_FREE = {"whitespace_pattern": r"( |\n[ \t]{0,20})"}  # which llguidance never repeats
_NARROWING = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


def spacing(schema: Schema) -> Schema:
    """llguidance's options for it.

    A model that means to begin a new line writes `{` alone. If a lone `"` must follow, it has
    never seen that pair of tokens, and a key that nothing holds it to comes out as nonsense.
    """
    return _FREE if any(map(_has_free_first_key, parts(schema))) else _FIXED


def _has_free_first_key(schema: Schema) -> bool:
    kind = schema.get("type")
    is_object = "object" in (kind if isinstance(kind, list) else [kind])
    is_open = schema.get("additionalProperties") is not False and not schema.get("required")
    return is_open and (is_object or _NARROWING.isdisjoint(schema))
