"""Tokens to text, one at a time, so that the pieces join to the decoding of all of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Optional, TypeVar

BROKEN = "\ufffd"  # what the first bytes of a character decode to, as do bytes that begin none
_TAIL = 4  # tokens, which are enough to hold a character that is not yet whole
_WIDEST = 32  # tokens in a window whose text never ends in a whole character

Decode = Callable[[Sequence[int]], str]
_Item = TypeVar("_Item")
# The earlier items, and the last. Adding one neither changes nor copies the others.
Chain = Optional[tuple["Chain[_Item]", _Item]]  # noqa: UP045


def unchained(chain: Chain[_Item]) -> list[_Item]:
    items = []
    while chain:
        chain, item = chain
        items.append(item)
    return items[::-1]


@dataclass(frozen=True, eq=False, repr=False)
class Window:
    """How a token decodes depends on its neighbours, so the latest few are decoded together.

    A run of `byte_tokens` is decoded as one: a single bad byte turns all of it into BROKEN. So
    its text is certain only when another token ends it.
    """

    decode: Decode
    byte_tokens: Mapping[int, int]
    tokens: tuple[int, ...] = ()
    old: int = 0  # of `tokens`, those from before the last whole character
    given: str = ""  # the beginning of their text, which is not new
    doubtful: int = 0  # the BROKEN characters after that, not counting those of `run`
    run: Chain[int] = None  # the `byte_tokens` that came after `tokens`

    @classmethod
    def after(
        cls, prompt: Sequence[int], decode: Decode, byte_tokens: Mapping[int, int]
    ) -> "Window":
        tail: list[int] = []
        for token in reversed(prompt):
            if not _is_silent(decode, token):
                tail.append(token)
                if len(tail) >= _TAIL and token not in byte_tokens:
                    break
        tail.reverse()
        return cls(decode, byte_tokens, tuple(tail), len(tail), decode(tail))

    def add(self, token: int) -> tuple["Window", str]:
        """The next window, and the text that has become certain."""
        if _is_silent(self.decode, token):
            return self, ""
        if token in self.byte_tokens:
            return replace(self, run=(self.run, token)), ""
        tokens = (*self.tokens, *unchained(self.run), token)
        text = self.decode(tokens)
        start = self._start(text)
        end = max(start, len(text.rstrip(BROKEN)))
        if end < len(text) and len(tokens) < _WIDEST:
            given = text[:end] if end > start else self.given
            window = replace(self, tokens=tokens, given=given, doubtful=len(text) - end, run=None)
            return window, text[start:end]
        # Only the last character can still change. The prompt's may, though it was never new.
        is_open = text.endswith(BROKEN)
        doubtful = int(is_open and start < len(text))
        kept = tokens[-_TAIL:] if is_open else tokens[self.old :]
        given = self.decode(kept)
        given = given[: len(given) - doubtful]
        window = Window(self.decode, self.byte_tokens, kept, len(kept), given, doubtful)
        return window, text[start : len(text) - doubtful]

    def rest(self) -> str:
        """The text that is still uncertain, as it would be if no more tokens came."""
        text = self.decode([*self.tokens, *unchained(self.run)])
        return text[self._start(text) :]

    def _start(self, text: str) -> int:
        """A prompt of ids may end within a character, which then belongs to the answer."""
        if self.given.endswith(BROKEN):
            return len(commonprefix([self.given, text]))  # noqa: RUF071 (these are not paths)
        return len(self.given)


def _is_silent(decode: Decode, token: int) -> bool:
    """Special tokens are skipped before decoding. A space alone is stripped, but only the first."""
    return not decode([token, token])
