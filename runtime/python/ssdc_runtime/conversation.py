"""A chat's history, kept within the context and in the ids that the cache holds."""

from dataclasses import dataclass

from ssdc_runtime.generator import Generator
from ssdc_runtime.text.chat import Message
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import ChatTokens


@dataclass(frozen=True)
class Turn:
    messages: list[Message]  # the history that fits, and then the user's new message
    prompt: ChatTokens  # the same, with the system prompt, for `Generator.stream`
    forgotten: int  # how many of the oldest exchanges were left out to make room


class Conversation:
    """`ask` changes nothing, so a turn that fails or is abandoned leaves no trace."""

    def __init__(self, generator: Generator, system: str | None = None) -> None:
        self._generator = generator
        self._spelling = Spelling(generator.tokenizer)
        self._system: list[Message] = [{"role": "system", "content": system}] if system else []
        self._history: list[Message] = []
        self._tokens: list[int] = []  # the latest prompt and its answer

    def ask(self, text: str, max_tokens: int | None = None) -> Turn:
        """The next turn, with room for `max_tokens` or, if less, a quarter of the context."""
        context = self._generator.context
        messages = [*self._history, {"role": "user", "content": text}]
        prompt, forgotten = self._encode(messages), 0
        if len(prompt) + min(max_tokens or context, context // 4) > context:
            # Whatever stays must be computed again, so make room for many turns at once.
            while len(prompt) > context // 2 and len(messages) > 1:
                messages, forgotten = messages[2:], forgotten + 1
                prompt = self._encode(messages)
        return Turn(messages, ChatTokens(prompt), forgotten)

    def record(self, turn: Turn, text: str, tokens: list[int]) -> None:
        """Add a turn to the history, with as much of its answer as was given."""
        self._history = [*turn.messages, {"role": "assistant", "content": text}]
        self._tokens = turn.prompt + tokens

    def clear(self) -> None:
        self._history, self._tokens = [], []

    def _encode(self, messages: list[Message]) -> list[int]:
        tokens = self._generator.tokenizer.encode(self._system + messages)
        return self._spelling.respell(tokens, self._tokens)
