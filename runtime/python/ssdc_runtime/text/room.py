"""Refusing a prompt that cannot fit, at a cost that follows the context and not the prompt."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from ssdc_runtime.errors import ArgumentError

_UNSEEN = 2**22  # characters that a template or a normaliser may drop, or an unknown token fuse
_MESSAGES = 4096  # allowed in any context, since a template may leave some out
_CUT = 256  # tokens that cutting a text in the middle of a word may add, at least


@dataclass(frozen=True)
class Room:
    context: int = sys.maxsize // 2**20  # by default, more than any memory holds
    longest_token: int = 1  # in characters

    @property
    def characters(self) -> int:
        return _UNSEEN + self.context * self.longest_token

    @property
    def messages(self) -> int:
        return max(self.context, _MESSAGES)

    def refusal(self, amount: str) -> ArgumentError:
        return ArgumentError(
            f"the prompt has {amount}, which leaves no room in a context of {self.context}; "
            "shorten it, or build with a larger `context`",
            kind="context_length",
        )

    def check_characters(self, count: int) -> None:
        if count > self.characters:
            raise self.refusal(f"more than {self.characters} characters")

    def encode(self, text: str, encode: Callable[[str], list[int]]) -> list[int]:
        """The ids of a text that leaves room for a new token.

        Length alone says little, as steps of a tokenizer may drop or fuse any amount of text. So
        ever longer beginnings are encoded, until one is too long or the rest is no longer than it.
        """
        self.check_characters(len(text))
        too_many = self.context + _CUT + 4 * self.longest_token  # a character has up to 4 bytes
        length = 2 * too_many
        while 2 * length < len(text):
            if len(encode(text[:length])) > too_many:
                raise self.refusal(f"more than {self.context} tokens")
            length *= 2
        return self.check_tokens(encode(text))

    def check_tokens(self, tokens: list[int]) -> list[int]:
        if len(tokens) >= self.context:
            raise self.refusal(f"{len(tokens)} tokens")
        return tokens
