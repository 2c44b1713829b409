"""Reading a prompt's ids or messages from an iterable, which may be endless."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from numbers import Integral
from typing import Any

from ssdc_runtime.errors import ArgumentError, shown
from ssdc_runtime.text.room import Room

Message = Mapping[str, Any]
Prompt = str | Iterable[int] | Iterable[Message]

_DEEPEST = 64  # levels of nesting in a message
_VALUE = 16  # characters that each value in a message counts as, besides its text


def read_items(prompt: object, room: Room) -> tuple[list[int], list[Message]]:
    """The ids or the messages of a prompt that is not text. The other list is empty."""
    if not isinstance(prompt, Iterable) or isinstance(prompt, bytes | Mapping):
        raise _wrong_type(prompt)
    try:
        items = iter(prompt)
    except TypeError:  # a numpy array without axes
        raise _wrong_type(prompt) from None
    first = list(islice(items, 1))
    if first and isinstance(first[0], Mapping):
        return [], _read_messages(chain(first, items), room)
    tokens = list(map(_token_id, islice(chain(first, items), room.context)))
    if len(tokens) == room.context:
        count = len(prompt) if isinstance(prompt, list | tuple) else f"at least {room.context}"
        raise room.refusal(f"{count} tokens")
    return tokens, []


def parts_of(value: object) -> Mapping[Any, Any] | Collection[Any] | None:
    """What a template can reach inside a value that is not text."""
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return value
    fields = getattr(value, "__dict__", {})
    return {name: part for name, part in fields.items() if not name.startswith("_")} or None


def _token_id(item: object) -> int:
    if type(item) is not int:
        if not isinstance(item, Integral) or isinstance(item, bool):
            raise _wrong_type(item, "it holds")
        item = int(item)
    if abs(item) >= 2**31:  # the core checks the ids that it can hold
        raise ArgumentError(f"the prompt has the token id {shown(item)}, outside the vocabulary")
    return item


def _read_messages(items: Iterator[object], room: Room) -> list[Message]:
    messages: list[Message] = []
    characters = 0
    for index, message in enumerate(items):
        if not isinstance(message, Mapping):
            raise _wrong_type(message, "it holds")
        if index == room.messages:
            raise room.refusal(f"more than {room.messages} messages")
        only_calls = message.get("tool_calls") and message.get("content") is None
        for key in ("role",) if only_calls else ("role", "content"):
            if not isinstance(message.get(key), str):
                raise ArgumentError(f"message {index} needs a {key!r} that is a string")
        characters = _add_size(characters, message, room, depth=1)
        messages.append(message)
    return messages


def check_size(value: object, room: Room, argument: str = "prompt") -> None:
    """For whatever else a template is given."""
    try:
        _add_size(0, value, room, depth=-8)  # tools hold schemas, which have their own limit
    except ArgumentError as error:
        raise ArgumentError(f"{argument} cannot be used: {error}", argument, error.kind) from None


def _add_size(total: int, value: object, room: Room, depth: int) -> int:
    if isinstance(value, str):
        total += len(value)
    elif isinstance(value, Iterator):
        raise ArgumentError(f"a message holds the iterator {shown(value)}; give a list")
    elif (parts := parts_of(value)) is not None:
        if depth > _DEEPEST:
            raise ArgumentError(f"a message is nested more than {_DEEPEST} levels deep")
        inner = [*parts, *parts.values()] if isinstance(parts, Mapping) else parts
        total += _VALUE * len(inner)
        room.check_characters(total)
        for part in inner:
            total = _add_size(total, part, room, depth + 1)
    room.check_characters(total)
    return total


def _wrong_type(found: object, verb: str = "this is") -> ArgumentError:
    return ArgumentError(
        'a prompt must be text, a list of token ids, or a list of {"role", "content"} '
        f"messages, but {verb} {shown(found)}"
    )
