"""A chat as its template's text. What a template cannot say of tools is said in its messages."""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.chat import ChatTemplate
from ssdc_runtime.text.formats import CallFormat
from ssdc_runtime.text.prompts import Message
from ssdc_runtime.text.room import Room
from ssdc_runtime.text.tools import Function

_INSTRUCTIONS = """\
You can call these functions:
{tools}

To call a function, answer in exactly this form:
{example}
Its result comes back between <tool_response> and </tool_response>. Use the result to answer the \
user in plain words. If no function is needed, answer at once."""
# After a result, with no tools on offer. Without it a small model only writes its call again.
_ANSWER = "\nNow answer my question in plain words."
RESULT_TAGS = ("<tool_response>", "</tool_response>")
_PROBE = "ssdcprobe"


@dataclass(frozen=True)
class Chat:
    """All that a caller gave, and nothing else."""

    messages: Sequence[Message]
    tools: Sequence[Function] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    continues: bool = False  # whether the answer goes on from the last message

    @property
    def has_tools(self) -> bool:
        return bool(self.tools) or any("tool_calls" in message for message in self.messages)

    @property
    def ends_with_result(self) -> bool:
        return self.messages[-1]["role"] == "tool" and not self.continues


class Transcript:
    def __init__(self, template: ChatTemplate, calls: CallFormat) -> None:
        self.template, self._format = template, calls

    def render(self, chat: Chat, room: Room) -> str:
        messages, tools = list(chat.messages), list(chat.tools)
        # A template's own format is of no use unless it is one that we can read.
        is_foreign = bool(tools) and not self._format.signs
        try:
            if chat.has_tools and (is_foreign or not self._shows_calls):
                messages = self._with_calls_as_text(messages)
                if not (tools or self._format.signs) and chat.ends_with_result:
                    messages[-1] = {**messages[-1], "content": messages[-1]["content"] + _ANSWER}
            if tools and (is_foreign or not self._shows_tools):
                messages, tools = self._with_tools_as_text(messages, tools), []
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"a tool or a call cannot be written as JSON: {error}") from None
        variables = {**chat.variables, "tools": _wrapped(tools) or None}
        if not chat.continues:
            return self.template.render(messages, room, variables=variables)
        mark = str(secrets.randbits(128))
        messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}{mark} "}
        text = self.template.render(messages, room, variables=variables, opens_answer=False)
        text, found, rest = text.rpartition(mark)
        if not found:
            raise ArgumentError(
                "continue_final_message is set, but the chat template leaves out the last message",
                "continue_final_message",
            )
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims messages

    def _with_tools_as_text(self, messages: list[Message], tools: list[Function]) -> list[Message]:
        first, *rest = messages
        if first["role"] != "system" and self._takes_system:
            first, rest = {"role": "system", "content": ""}, messages
        if key := self._format.tools_key:
            return [{**first, key: _json(tools)}, *rest]
        example = self._calls_as_text([{"name": "NAME", "arguments": {"PARAMETER": "VALUE"}}])
        told = _INSTRUCTIONS.format(tools="\n".join(map(_json, tools)), example=example)
        parts = (first["content"], told) if first["role"] == "system" else (told, first["content"])
        return [{**first, "content": "\n\n".join(filter(None, parts))}, *rest]

    def _with_calls_as_text(self, messages: list[Message]) -> list[Message]:
        written: list[Message] = []
        for before, message in zip([None, *messages], messages, strict=False):
            content = message["content"]
            if "tool_calls" in message:
                calls = self._calls_as_text([call["function"] for call in message["tool_calls"]])
                others = {key: value for key, value in message.items() if key != "tool_calls"}
                message = others | {"content": f"{content}\n{calls}" if content else calls}
            elif message["role"] == "tool" and self._format.result_role:
                message = {**message, "role": self._format.result_role}
            elif message["role"] == "tool":
                content = f"\n{content}\n".join(RESULT_TAGS)
                if before and before["role"] == "tool":  # some templates need roles to alternate
                    content = f"{written.pop()['content']}\n{content}"
                message = {"role": "user", "content": content}
            written.append(message)
        return written

    def _calls_as_text(self, calls: Sequence[Function]) -> str:
        form = self._format
        opening = "".join(next(iter(form.openings.items())))
        each = (
            f"{call['name']}{form.middle}{_json(call['arguments'])}{form.end}" for call in calls
        )
        return opening + (form.separator or f"\n{opening}").join(each) + form.closing

    @cached_property
    def _takes_system(self) -> bool:
        return self._shows([{"role": "system", "content": _PROBE}, _said("user")])

    @cached_property
    def _shows_tools(self) -> bool:
        parameters = {"type": "object", "properties": {}}
        tools = _wrapped([{"name": _PROBE, "description": "", "parameters": parameters}])
        return self._shows([_said("user")], tools=tools)

    @cached_property
    def _shows_calls(self) -> bool:
        (call,) = _wrapped([{"name": _PROBE, "arguments": {}}])
        calling = {"role": "assistant", "content": "", "tool_calls": [call | {"id": _PROBE}]}
        return self._shows([_said("user"), calling])

    def _shows(self, messages: list[Message], **variables: object) -> bool:
        with suppress(ArgumentError):
            return _PROBE in self.template.render(messages, Room(context=0), variables=variables)
        return False


def _said(role: str) -> Message:
    return {"role": role, "content": "Hello"}


def _wrapped(functions: Sequence[Function]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": function} for function in functions]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
