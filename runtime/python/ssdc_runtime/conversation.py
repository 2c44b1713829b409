"""A chat's history, kept within the context and in the ids that the cache holds."""

from bisect import bisect_left
from dataclasses import dataclass

from ssdc_runtime.errors import ArgumentError, whole_number
from ssdc_runtime.generator import Generator
from ssdc_runtime.text.chat import Message
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import ChatTokens

_SHORT = 65_536  # characters, which are cheap to encode whether or not they fit


@dataclass(frozen=True)
class Turn:
    messages: list[Message]  # the history that fits, and then the user's new message
    prompt: ChatTokens  # the same, with the system prompt, for `Generator.stream`
    forgotten: int  # how many of the oldest exchanges were left out to make room


class Conversation:
    """`ask` changes nothing, so a turn that fails or is abandoned leaves no trace."""

    def __init__(
        self, generator: Generator, system: str | None = None, *, parse_special: bool = False
    ) -> None:
        self._generator = generator
        self._parse_special = parse_special
        self._spelling = Spelling(generator.tokenizer)
        self._system: list[Message] = [{"role": "system", "content": system}] if system else []
        self._history: list[Message] = []
        self._tokens: list[int] = []  # the latest prompt and its answer

    def ask(self, text: str, max_tokens: int | None = None) -> Turn:
        """The next turn, with room for `max_tokens` or, if less, a quarter of the context.

        If `text` does not fit even with no history, `Generator.stream` refuses the turn. A long
        one is not worth encoding, so it raises the same ArgumentError here.
        """
        context = self._generator.context
        wanted = whole_number("max_tokens", max_tokens, 0) if max_tokens is not None else 0
        messages = [*self._history, {"role": "user", "content": text}]
        prompt, forgotten = (
            self._within(messages, context - min(wanted or context, context // 4)),
            0,
        )
        if prompt is None:
            # Whatever stays must be computed again, so make room for many turns at once.
            forgotten = bisect_left(
                range(len(messages) // 2),
                True,
                key=lambda count: self._within(messages[2 * count :], context // 2) is not None,
            )
            messages = messages[2 * forgotten :]
            prompt = self._encode(messages)
        return Turn(messages, ChatTokens(prompt), forgotten)

    def record(self, turn: Turn, text: str, tokens: list[int]) -> None:
        """Add a turn to the history, with as much of its answer as was given."""
        self._history = [*turn.messages, {"role": "assistant", "content": text}]
        self._tokens = turn.prompt + tokens

    def clear(self) -> None:
        self._history, self._tokens = [], []

    def _within(self, messages: list[Message], most: int) -> list[int] | None:
        """Their ids, unless those are more than `most`."""
        try:
            tokens = self._encode(messages)
        except ArgumentError as error:
            if error.kind != "context_length":
                raise
            return None
        return tokens if len(tokens) <= most else None

    def _encode(self, messages: list[Message]) -> list[int]:
        tokenizer, chat = self._generator.tokenizer, self._system + messages
        sizes = (len(m["content"]) if isinstance(m["content"], str) else 0 for m in chat)
        if sum(sizes) <= _SHORT:
            tokens = tokenizer.encode(chat, parse_special=self._parse_special)
        else:
            tokens = tokenizer.fit(chat, self._generator.context, parse_special=self._parse_special)
        return self._spelling.respell(tokens, self._tokens)
