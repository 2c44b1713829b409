"""A tokenizer's regular expression, as a program for runtime/src/text/pattern.h.

Only its structure is read here. `tokenizers` says which characters each class holds.
"""

import re
from enum import IntEnum

from ssdc.text import unicode
from ssdc.text.packing import UnsupportedError

Pattern = tuple[list[list[int]], list[tuple[int, int, int, int]]]  # classes and instructions

_MANY = 2**32 - 1
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\u\w{4}|\\x\w\w|\\[sSdDwWhHtnrfv\W]"
_PART = re.compile(
    r"(?P<group>\((?:\?i?:|\?[=!])?)"
    rf"|(?P<letters>\[(?:{_ESCAPE}|[^][\\])+\]|{_ESCAPE}|[^][(){{}}\\|?*+^$])"
)
_COUNT = re.compile(r"[?*+]|\{(\d+)(,?)(\d*)\}")
_COUNTS = {"?": (0, 1), "*": (0, _MANY), "+": (1, _MANY)}


class _Operation(IntEnum):
    REPEAT, FORK, JUMP, UNLESS, ACCEPT = range(5)


# While a program is put together, an instruction's operand is the distance to where it leads.
_Program = list[tuple[int, int, int, int]]
_ACCEPT = (_Operation.ACCEPT, 0, 0, 0)


def regular(source: str) -> Pattern:
    parser = _Parser(source)
    program = [*parser.choice(ignores_case=False), _ACCEPT]
    if parser.rest:
        raise parser.refusal()
    placed = [
        (operation, operand + (at if operation != _Operation.REPEAT else 0), least, most)
        for at, (operation, operand, least, most) in enumerate(program)
    ]
    return [_edges(letters) for letters in parser.classes], placed


def literal(text: str) -> Pattern:
    steps = [(_Operation.REPEAT, at, 1, 1) for at in range(len(text))]
    return [[ord(letter), ord(letter) + 1] for letter in text], [*steps, _ACCEPT]


def digits(*, singly: bool) -> Pattern:
    return [unicode.digits()], [(_Operation.REPEAT, 0, 1, 1 if singly else _MANY), _ACCEPT]


class _Parser:
    def __init__(self, source: str) -> None:
        self.rest = source
        self.classes: dict[str, int] = {}

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(f"a regular expression with {self.rest[:12]!r}")

    def choice(self, ignores_case: bool) -> _Program:
        first: _Program = []
        while self.rest[:1] not in ("", "|", ")"):
            first += self._part(ignores_case)
        if not self.rest.startswith("|"):
            return first
        self.rest = self.rest[1:]
        others = self.choice(ignores_case)
        return [
            *_over(_Operation.FORK, [*first, (_Operation.JUMP, len(others) + 1, 0, 0)]),
            *others,
        ]

    def _part(self, ignores_case: bool) -> _Program:
        if not (found := _PART.match(self.rest)):
            raise self.refusal()
        self.rest = self.rest[found.end() :]
        if letters := found["letters"]:
            letters = f"(?i:{letters})" if ignores_case else letters
            number = self.classes.setdefault(letters, len(self.classes))
            return [(_Operation.REPEAT, number, *self._count())]
        inner = self.choice(ignores_case or found[0] == "(?i:")
        self.rest = self.rest.removeprefix(")")
        for _ in range({"(?!": 1, "(?=": 2}.get(found[0], 0)):
            inner = _over(_Operation.UNLESS, [*inner, _ACCEPT])
        if not self.rest.startswith("?"):  # a group cannot repeat, since programs never go back
            return inner
        self.rest = self.rest[1:]
        return _over(_Operation.FORK, inner)

    def _count(self) -> tuple[int, int]:
        if not (found := _COUNT.match(self.rest)):
            return 1, 1
        self.rest = self.rest[found.end() :]
        if found[0] in _COUNTS:
            return _COUNTS[found[0]]
        least, comma, most = found.groups()
        return int(least), int(most or (_MANY if comma else least))


def _over(operation: _Operation, program: _Program) -> _Program:
    return [(operation, len(program) + 1, 0, 0), *program]


def _edges(letters: str) -> list[int]:
    is_literal = len(letters) == 1 and letters != "."
    return [ord(letters), ord(letters) + 1] if is_literal else unicode.matched_by(letters)
