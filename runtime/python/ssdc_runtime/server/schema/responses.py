"""The body of /v1/responses, which is a chat in other words."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import Field, field_validator

from ssdc_runtime.errors import shown
from ssdc_runtime.options import Options
from ssdc_runtime.server.schema.allowed import is_allowance, narrowed
from ssdc_runtime.server.schema.bodies import Body, Count, Effort, Talk, with_given
from ssdc_runtime.server.schema.constraints import Constraint, NamedSchema, format_constraint
from ssdc_runtime.server.schema.messages import call_for_template, role_for_template, text_or_parts
from ssdc_runtime.server.schema.parsing import FAIL_FAST, Neutral, Object
from ssdc_runtime.text.tokenizer import Prompt

_Chat = list[dict[str, Any]]


class _Part(Object):
    IGNORED = ("annotations", "logprobs", "parsed", "prompt_cache_breakpoint")

    type: Literal["input_text", "output_text", "reasoning_text", "summary_text"]
    text: str


_Text = Annotated[str, text_or_parts(_Part)]


def _turn(chat: _Chat, *later: str) -> dict[str, Any]:
    """The assistant's message that an item belongs to: the last, unless that has `later` parts."""
    if not chat or chat[-1]["role"] != "assistant" or any(map(chat[-1].get, later)):
        chat.append({"role": "assistant", "content": ""})
    return chat[-1]


class _Item(Object):
    IGNORED = ("type", "id", "status", "phase", "parsed_arguments")

    def add_to(self, chat: _Chat) -> None:
        raise NotImplementedError


class _Message(_Item):
    role: Literal["system", "developer", "user", "assistant"]
    content: _Text

    def add_to(self, chat: _Chat) -> None:
        if self.role == "assistant":
            _turn(chat, "content")["content"] = self.content
        else:
            chat.append({"role": role_for_template(self.role), "content": self.content})


class _Reasoning(_Item):
    NEUTRAL: ClassVar[Neutral] = {"encrypted_content": ("",)}

    content: _Text = ""
    summary: _Text = ""

    def add_to(self, chat: _Chat) -> None:
        if text := self.content or self.summary:
            _turn(chat, "reasoning_content", "content", "tool_calls")["reasoning_content"] = text


class _Call(_Item):
    call_id: str
    name: str
    arguments: str

    def add_to(self, chat: _Chat) -> None:
        call = call_for_template(self.call_id, self.name, self.arguments)
        _turn(chat).setdefault("tool_calls", []).append(call)


class _Output(_Item):
    call_id: str
    output: _Text
    name: str | None = None

    def add_to(self, chat: _Chat) -> None:
        message = {"role": "tool", "content": self.output, "tool_call_id": self.call_id}
        chat.append(message | ({"name": self.name} if self.name else {}))


_ITEMS: dict[str, type[_Item]] = {
    "message": _Message,
    "reasoning": _Reasoning,
    "function_call": _Call,
    "function_call_output": _Output,
}


def _item(item: object) -> _Item:
    kind = (item.get("type") if isinstance(item, dict) else None) or "message"
    if not isinstance(kind, str) or kind not in _ITEMS:
        raise ValueError(f"its type is {shown(kind)}, and must be {' or '.join(_ITEMS)}")
    return _ITEMS[kind].model_validate(item)


class _Choice(Object):
    type: Literal["function"]
    name: str

    def for_chat(self) -> dict[str, Any]:
        function = {name: value for name, value in self if name != "type" and value is not None}
        return {"type": "function", "function": function}


class _Allowance(Object):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Annotated[list[_Choice], FAIL_FAST]


class _Tool(_Choice):
    NEUTRAL: ClassVar[Neutral] = {"defer_loading": (False,)}

    description: str | None = None
    parameters: Any = None
    strict: bool | None = None


class _Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"

    @field_validator("type")
    @classmethod
    def _suits_the_schema(cls, kind: str, others: pydantic.ValidationInfo) -> str:
        if others.data.get("given") and kind != "json_schema":
            raise ValueError('it must be "json_schema" if there is a schema')
        return kind


class _TextOptions(Object):
    NEUTRAL: ClassVar[Neutral] = {"verbosity": ("medium",)}

    format: _Format = _Format()


class _ReasoningOptions(Object):
    IGNORED = ("summary", "generate_summary")  # the whole reasoning is given

    effort: Effort | None = None


class ResponsesBody(Talk):
    IGNORED = (*Body.IGNORED, "max_tool_calls")  # which counts only OpenAI's own tools
    NEUTRAL: ClassVar[Neutral] = {
        **Body.NEUTRAL,
        "background": (False,),
        "include": ([], ["reasoning.encrypted_content"]),
        "top_logprobs": (0,),
        "truncation": ("disabled",),
    }

    input: Annotated[
        list[Annotated[_Item, pydantic.PlainValidator(_item)]], Field(min_length=1, fail_fast=True)
    ]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Annotated[list[_Tool], FAIL_FAST] | None = None
    text: _TextOptions = _TextOptions()
    reasoning: _ReasoningOptions = _ReasoningOptions()

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, given: object) -> object:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @field_validator("tool_choice")
    @classmethod
    def _is_word_or_functions(cls, choice: object) -> object:
        if is_allowance(choice):
            return _Allowance.model_validate(choice).model_dump()
        return choice if isinstance(choice, str) else _Choice.model_validate(choice)

    def fields(self) -> dict[str, str]:
        return super().fields() | {"prompt": "input", "max_tokens": "max_output_tokens"}

    def prompts(self) -> Sequence[Prompt]:
        chat = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for item in self.input:
            item.add_to(chat)
        return [chat]

    def options(self, defaults: Options) -> Options:
        choice = self.tool_choice
        options = with_given(
            super().options(defaults | {"split_reasoning": True}),
            max_tokens=self.max_output_tokens,
            tools=self.tools and [tool.for_chat() for tool in self.tools],
            tool_choice=choice.for_chat() if isinstance(choice, _Choice) else None,
        )
        return narrowed(options)

    def repeated(self) -> dict[str, Any]:
        """The fields that a response repeats."""
        names = {"instructions", "max_output_tokens", "temperature", "top_p", "reasoning"}
        choice, shape = self.tool_choice or "auto", self.text.format
        schema = {"name": shape.name, "schema": shape.given} if shape.type == "json_schema" else {}
        return self.model_dump(include=names) | {
            "tools": [dict(tool) for tool in self.tools or ()],
            "tool_choice": choice if isinstance(choice, str) else dict(choice),
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "text": {"format": {"type": shape.type} | schema},
        }

    def _effort(self) -> Effort | None:
        return self.reasoning.effort or self.reasoning_effort

    def _spellings(self) -> Iterator[Constraint]:
        yield from format_constraint("text.format", self.text.format.type, self.text.format)
        yield from super()._spellings()
