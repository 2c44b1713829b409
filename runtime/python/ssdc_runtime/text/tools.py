"""Tools and the messages about them, read from OpenAI's shapes."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ssdc_runtime.errors import ArgumentError, shown
from ssdc_runtime.text.prompts import Message, parts_of

MOST_TOOLS = 512
_NAME = re.compile(r"[\w .:/-]{1,128}")  # nothing that ends a name in any format

Function = Mapping[str, Any]  # a "name", and perhaps a "description" and "parameters"


def read_tools(tools: object) -> list[Function]:
    if tools is None:
        return []
    if not isinstance(tools, Sequence) or isinstance(tools, str | bytes):
        raise ArgumentError(f"tools is {shown(tools)}, and must be a list", "tools")
    if tools[MOST_TOOLS : MOST_TOOLS + 1]:
        raise ArgumentError(f"tools may have at most {MOST_TOOLS} functions", "tools")
    functions: dict[str, Function] = {}
    for tool in tools:
        function = function_of(tool)
        if function is None:
            raise ArgumentError(
                f'tools has {shown(tool)}, and each must be {{"type": "function", "function": '
                '{"name": ..., "parameters": ...}}',
                "tools",
            )
        if not _NAME.fullmatch(name := function["name"]):
            raise ArgumentError(
                f"tools has the name {shown(name)}, and each must be 1 to 128 letters, digits, "
                "spaces or signs out of _-.:/",
                "tools",
            )
        if name in functions:
            raise ArgumentError(f"tools has two functions named {name!r}", "tools")
        functions[name] = {key: value for key, value in function.items() if value is not None}
    return list(functions.values())


def function_of(value: object) -> Function | None:
    """The part of a tool, a choice or a call that has the name, which may be nested or not."""
    outer = parts_of(value)
    if not isinstance(outer, Mapping) or outer.get("type") not in (None, "function"):
        return None
    flat = {key: part for key, part in outer.items() if key != "type"}
    inner = parts_of(outer.get("function", flat))
    return inner if isinstance(inner, Mapping) and isinstance(inner.get("name"), str) else None


def read_calls(message: Message, id_length: int | None) -> Message:
    """The message as templates expect it, with text for content and objects for arguments."""
    if message["role"] == "tool" and id_length:
        return {**message, "tool_call_id": _id(message.get("tool_call_id"), id_length)}
    if "tool_calls" not in message:
        return message
    rest = {**message, "content": message.get("content") or ""}
    if not (calls := rest.pop("tool_calls")):
        return rest
    if not isinstance(calls, list | tuple):
        raise ArgumentError(f"a message's tool_calls is {shown(calls)}, and must be a list")
    return rest | {"tool_calls": [_read_call(call, id_length) for call in calls]}


def _read_call(call: object, id_length: int | None) -> Message:
    function, outer = function_of(call), parts_of(call)
    if function is None or not isinstance(outer, Mapping):
        raise ArgumentError(
            f'a message has the tool call {shown(call)}, and each must be {{"id": ..., "function": '
            '{"name": ..., "arguments": ...}}'
        )
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # a call that was cut short stays text
            arguments = json.loads(arguments)
    read = {"name": function["name"], "arguments": arguments}
    given = {**outer, "function": read} if "function" in outer else {**outer, **read}
    given.setdefault("function", read)
    return given | {"id": _id(outer.get("id"), id_length)} if id_length else given


def _id(given: object, length: int) -> str:
    if isinstance(given, str) and len(given) == length and given.isalnum():
        return given
    return hashlib.sha256(ascii(given).encode()).hexdigest()[:length]
