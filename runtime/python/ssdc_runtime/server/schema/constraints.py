"""The many ways in which a request may spell its one constraint."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import pydantic
from pydantic import Field, field_validator, model_validator

from ssdc_runtime.server.schema.parsing import Neutral, Object, Request, refusal

_Choices = Annotated[list[str], Field(min_length=1, fail_fast=True)]
_ANY_OBJECT = {"type": "object"}


class Constraint(NamedTuple):
    field: str  # of the request
    option: str  # of the generator
    value: object


class NamedSchema(Object):
    IGNORED = ("description", "strict")  # every schema is kept strictly

    name: str = "answer"
    given: Any = Field(default={}, alias="schema")


def format_constraint(field: str, kind: str, schema: NamedSchema | None) -> Iterator[Constraint]:
    if kind != "text":
        value = schema.given if schema and kind == "json_schema" else _ANY_OBJECT
        yield Constraint(field, "json_schema", value)


class _ResponseFormat(Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = Field(None, validate_default=True)

    @field_validator("json_schema")
    @classmethod
    def _suits_the_type(cls, schema: object, others: pydantic.ValidationInfo) -> object:
        if (schema is not None) != (others.data.get("type") == "json_schema"):
            raise ValueError('it must be given if the type is "json_schema", and only then')
        return schema


class _StructuredOutputs(Object):
    NEUTRAL: ClassVar[Neutral] = {"json_object": (False,)}

    given_json: Any = Field(None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    grammar: str | None = None
    choice: _Choices | None = None


class Constrained(Request):
    response_format: _ResponseFormat | None = None
    regex: str | None = None
    grammar: str | None = None
    # These two are SGLang's, and the rest are vLLM's.
    json_schema: Any = None
    ebnf: str | None = None
    guided_json: Any = None
    guided_regex: str | None = None
    guided_grammar: str | None = None
    guided_choice: _Choices | None = None
    structured_outputs: _StructuredOutputs = _StructuredOutputs.model_construct()

    _constraint: Constraint | None = None

    @model_validator(mode="after")
    def _has_one_at_most(self) -> "Constrained":
        given = [each for each in self._spellings() if each.value is not None]
        if len(given) > 1:
            reason = f"a request may have one constraint, and this also has {given[0].field}"
            raise refusal(given[1].field, reason)
        self._constraint = given[0] if given else None
        return self

    def needs_grammar(self) -> bool:
        return self._constraint is not None

    def fields(self) -> dict[str, str]:
        if self._constraint is None:
            return {"mask": "tools"}
        return dict.fromkeys((self._constraint.option, "mask"), self._constraint.field)

    def _spellings(self) -> Iterator[Constraint]:
        if given := self.response_format:
            yield from format_constraint("response_format", given.type, given.json_schema)
        nested = self.structured_outputs
        for row in (
            ("regex", "regex", self.regex),
            ("grammar", "grammar", self.grammar),
            ("json_schema", "json_schema", self.json_schema),
            ("ebnf", "grammar", self.ebnf),
            ("guided_json", "json_schema", self.guided_json),
            ("guided_regex", "regex", self.guided_regex),
            ("guided_grammar", "grammar", self.guided_grammar),
            ("guided_choice", "regex", _one_of(self.guided_choice)),
            ("structured_outputs.json", "json_schema", nested.given_json),
            ("structured_outputs.json_object", "json_schema", nested.json_object and _ANY_OBJECT),
            ("structured_outputs.regex", "regex", nested.regex),
            ("structured_outputs.grammar", "grammar", nested.grammar),
            ("structured_outputs.choice", "regex", _one_of(nested.choice)),
        ):
            yield Constraint(*row)


def _one_of(texts: list[str] | None) -> str | None:
    """A regular expression for just these texts."""
    if texts is None:
        return None
    signs = {code: f"\\x{code:02x}" for code in range(128) if not chr(code).isalnum()}
    return f"({'|'.join(text.translate(signs) for text in texts)})"
