"""Telling the markers that a template wrote from those that its messages spell.

The chat is rendered a second time, with stand-ins for the messages' characters. Whatever the
template then trims, joins or cuts, a marker that is still legible can only be its own.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.markers import ROLES, Markers, any_of
from ssdc_runtime.text.prompts import parts_of
from ssdc_runtime.text.room import Room
from ssdc_runtime.text.transcript import Chat, Transcript

_STAND_INS = 0x20000  # rare ideographs, which have no case and which `repr` leaves as they are


class Disguise:
    def __init__(self, transcript: Transcript, markers: Markers) -> None:
        self.markers, self._markers = markers, markers.pattern
        self._transcript, template = transcript, transcript.template
        names = [name.strip() for name in markers.names.values() if name.strip()]
        self._letters = {letter for name in names for letter in name if not letter.isspace()}
        self._edges = {name[index] for name in names for index in (0, -1)}
        # The template must still find what it looks for, such as a role or </think>.
        self._words = {*ROLES, *filter(str.isidentifier, template.literals)}
        joined = "\0".join(names)
        self._sought = any_of(
            text
            for text in template.literals
            if text.strip() not in joined and not self._markers.search(text)
        )

    def split(self, chat: Chat, text: str, room: Room) -> list[str]:
        """What the chat renders as, `text`, in pieces: plain text and a marker, in turns."""
        with suppress(ArgumentError):
            pieces = self._render(chat, text, room, self._letters)
            if "".join(pieces) == text:
                return pieces
        # The disguise led the template another way, so only the ends of markers are hidden. If it
        # still does, the template's view is the disguised one: no message has a marker.
        return self._render(chat, text, room, self._edges)

    def _render(self, chat: Chat, text: str, room: Room, hidden: set[str]) -> list[str]:
        used = set(text)
        unused = (code for code in count(_STAND_INS) if chr(code) not in used)
        table = dict(zip(map(ord, hidden), unused, strict=False))

        spelt: set[str] = set()

        def hide_marker(found: re.Match[str]) -> str:
            spelt.add(found[0])
            return found[0].translate(table)

        def hide(given: str) -> str:
            if given in self._words and not self._markers.search(given):
                return given
            given = self._markers.sub(hide_marker, given)
            parts = self._sought.split(given)
            parts[::2] = [part.translate(table) for part in parts[::2]]
            return "".join(parts)

        given = (_mapped(hide, part) for part in (chat.messages, chat.tools, chat.variables))
        messages, tools, variables = given
        rendered = self._transcript.render(Chat(messages, tools, variables, chat.continues), room)
        back = {stand_in: letter for letter, stand_in in table.items()}
        pieces, plain = self._markers.split(rendered), self._markers.split(text)
        if pieces[1::2] == plain[1::2] and spelt.isdisjoint(plain[1::2]):
            return plain  # the messages added no marker
        return [piece.translate(back) for piece in pieces]


def _mapped(hide: Callable[[str], str], value: object) -> Any:
    if isinstance(value, str):
        return hide(value)
    parts = parts_of(value)
    if isinstance(parts, Mapping):
        return {_key(hide, key): _mapped(hide, part) for key, part in parts.items()}
    return value if parts is None else [_mapped(hide, part) for part in parts]


def _key(hide: Callable[[str], str], key: object) -> object:
    """A key that is a name must still be found by that name."""
    return hide(key) if isinstance(key, str) and not key.isidentifier() else key
