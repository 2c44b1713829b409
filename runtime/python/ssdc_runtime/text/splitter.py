"""An answer's text, split as it arrives into reasoning, text and tool calls."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ssdc_runtime.result import Delta
from ssdc_runtime.text.formats import CALL_FORMATS, CallFormat, ReasoningFormat

BLANKS = " \t\r\n"
_JSON_SIGNS = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(frozen=True)
class Layout:
    """The parts that an answer may have. By default it is all text."""

    reasoning: ReasoningFormat | None = None  # if the answer may begin with some
    is_reasoning: bool = False  # whether the prompt has opened it
    is_free: bool = True  # whether the text may be any text
    has_text: bool = True  # or else there must be calls instead
    calls: CallFormat = CALL_FORMATS["default"]
    openings: Mapping[str, str] = field(default_factory=dict)  # those of `calls` that may occur

    @property
    def calls_lead(self) -> bool:
        return self.calls.leads or not self.is_free


class Splitter:
    """Calls are read on trust, since a grammar holds them to their format.

    Its fields are replaced and never changed in place, so a shallow copy is a snapshot. Each
    phase is a method that reads from `held`, and returns the next phase, or None to wait for more.
    """

    def __init__(self, layout: Layout, call_ids: str = "") -> None:
        self._layout, self._call_ids = layout, call_ids
        self.phase = "reasoning" if layout.is_reasoning else "start"
        self.held = ""
        self._deltas: tuple[Delta, ...] = ()
        self._is_over = self._has_reasoned = self._in_string = False
        self._calls = self._depth = 0
        self._lead_in = ""  # what comes before the next call's name

    def add(self, text: str, *, is_last: bool = False) -> tuple[Delta, ...]:
        """The pieces that have become certain."""
        self.held, self._is_over, self._deltas = self.held + text, is_last, ()
        while phase := getattr(self, f"_{self.phase}")():
            self.phase = phase
        return self._deltas

    def _start(self) -> str | None:
        tags = self._layout.reasoning
        found = self._leading([tags.opening] if tags else [])
        return None if found is None else "reasoning" if found else "answer"

    def _reasoning(self) -> str | None:
        assert self._layout.reasoning
        if not self._has_reasoned:
            self.held = self.held.lstrip(BLANKS)
        found = self._until("reasoning", [self._layout.reasoning.closing])
        self._has_reasoned = self._has_reasoned or bool(self._deltas)
        return "gap" if found else None

    def _gap(self) -> str | None:
        assert self._layout.reasoning
        if self._layout.is_free:
            self.held = self.held.lstrip(BLANKS)
            return "answer" if self.held else None
        return "answer" if self._skip(self._layout.reasoning.gap) else None

    def _answer(self) -> str | None:
        found = self._leading(self._layout.openings)
        if found:
            return self._open(found)
        return "text" if found == "" and self._layout.has_text else None  # or a tag was cut short

    def _text(self) -> str | None:
        found = self._until("text", () if self._layout.calls_lead else self._layout.openings)
        return self._open(found) if found else None

    def _open(self, trigger: str) -> str:
        self._lead_in = self._layout.openings[trigger]
        return "call"

    def _call(self) -> str | None:
        return "name" if self._skip(self._lead_in) else None

    def _name(self) -> str | None:
        name, found, rest = self.held.partition(self._layout.calls.middle)
        if not found:
            return None
        self._deltas += (Delta("call", name, self._calls, f"{self._call_ids}{self._calls}"),)
        self.held = rest
        return "arguments"

    def _arguments(self) -> str | None:
        end, is_whole = len(self.held), False
        for sign in _JSON_SIGNS.finditer(self.held):
            if sign[0] == "\\":  # the rest of the escape is yet to come
                end = sign.start()
            elif sign[0] == '"':
                self._in_string = not self._in_string
            elif sign[0] in "{}" and not self._in_string:
                self._depth += 1 if sign[0] == "{" else -1
                if is_whole := not self._depth:
                    end = sign.end()
                    break
        self._give("arguments", end)
        if not is_whole:
            return None
        self._calls += 1
        self._lead_in = self._layout.calls.end + (self._layout.calls.separator or "")
        return "call"

    def _skip(self, text: str) -> bool:
        found = self.held.startswith(text)
        self.held = self.held.removeprefix(text)
        return found

    def _leading(self, tags: Collection[str]) -> str | None:
        """Takes the tag that the text begins with. It is "" if none does, and None if one may."""
        text = self.held.lstrip(BLANKS) if self._layout.is_free else self.held
        for tag in tags:
            if text.startswith(tag):
                self.held = text[len(tag) :]
                return tag
        may_follow = any(tag.startswith(text) for tag in tags)
        return None if may_follow and not self._is_over else ""

    def _until(self, kind: Literal["text", "reasoning"], tags: Collection[str]) -> str | None:
        """Gives the text before the first tag, less the blanks next to it, and takes that tag."""
        text = self.held
        if found := [(at, tag) for tag in tags if (at := text.find(tag)) >= 0]:
            at, tag = min(found)
            self._give(kind, len(text[:at].rstrip(BLANKS)))
            self.held = text[at + len(tag) :]
            return tag
        if tags and not self._is_over:
            begun = (n for tag in tags for n in range(len(tag)) if text.endswith(tag[:n]))
            text = text[: len(text) - max(begun)].rstrip(BLANKS)
        self._give(kind, len(text))
        return None

    def _give(self, kind: Literal["text", "reasoning", "arguments"], end: int) -> None:
        if end:
            self._deltas += (Delta(kind, self.held[:end], self._calls),)
            self.held = self.held[end:]
