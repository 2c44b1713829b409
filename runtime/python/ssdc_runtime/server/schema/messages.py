"""A chat's messages, as clients write them and as they send our own answers back."""

from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Field, field_validator

from ssdc_runtime.server.schema.parsing import FAIL_FAST, Neutral, Object


def text_or_parts(part: type[Object]) -> Any:
    """Annotates text that may also come as a list of objects, each with a `text`."""
    kind: Any = Annotated[list[part], FAIL_FAST]  # type: ignore[valid-type]
    parts: pydantic.TypeAdapter[list[Any]] = pydantic.TypeAdapter(kind)

    def join(content: object) -> str:
        if isinstance(content, str):
            return content
        return "\n".join(each.text for each in parts.validate_python(content))

    return pydantic.PlainValidator(join)


class _TextPart(Object):
    IGNORED = ("cache_control", "prompt_cache_breakpoint")

    type: Literal["text"]
    text: str


class _Function(Object):
    IGNORED = ("parsed_arguments",)

    name: str
    arguments: Any = ""  # JSON text, or the object itself


class _Call(Object):
    IGNORED = ("index",)

    type: Literal["function"] = "function"
    id: str | None = None
    function: _Function


def call_for_template(identifier: str | None, name: str, arguments: object) -> dict[str, Any]:
    function = {"name": name, "arguments": {} if arguments == "" else arguments}
    return {"type": "function", "function": function} | ({"id": identifier} if identifier else {})


def role_for_template(role: str) -> str:
    return "system" if role == "developer" else role


class _Message(Object):
    IGNORED = ("annotations", "parsed", "provider_specific_fields")
    NEUTRAL: ClassVar[Neutral] = {"tool_calls": ([],), "refusal": ("",)}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, text_or_parts(_TextPart)] | None = Field(None, validate_default=True)
    name: str | None = None
    tool_calls: Annotated[list[_Call], FAIL_FAST] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # another name for it

    @field_validator("content")
    @classmethod
    def _is_given(cls, content: str | None, others: pydantic.ValidationInfo) -> str | None:
        if content is None and others.data.get("role") != "assistant":
            raise ValueError("only an assistant's message may be without it")
        return content

    @field_validator("tool_calls", "tool_call_id", "reasoning_content", "reasoning")
    @classmethod
    def _suits_the_role(cls, value: object, others: pydantic.ValidationInfo) -> object:
        role = "tool" if others.field_name == "tool_call_id" else "assistant"
        if others.data.get("role") != role:
            raise ValueError(f"only a message with the role {role!r} may have it")
        return value

    def for_template(self) -> dict[str, Any]:
        calls = [
            call_for_template(call.id, call.function.name, call.function.arguments)
            for call in self.tool_calls or ()
        ]
        extras = {
            "name": self.name,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
            "reasoning_content": self.reasoning_content or self.reasoning,
        }
        message = {"role": role_for_template(self.role), "content": self.content or ""}
        return message | {name: value for name, value in extras.items() if value}


Messages = Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
