"""A chat's history, kept within the context and in the ids that the cache holds."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ssdc_runtime.errors import ArgumentError, whole_number
from ssdc_runtime.generator import Generator
from ssdc_runtime.result import ToolCall
from ssdc_runtime.text.chat import Message
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import ChatTokens

_SHORT = 65_536  # characters, which are cheap to encode whether or not they fit


@dataclass(frozen=True)
class Turn:
    messages: list[Message]  # the history that fits, and then the new messages
    prompt: ChatTokens  # the same, with the system prompt, for `Generator.stream`
    forgotten: int  # how many of the oldest exchanges were left out to make room


class Conversation:
    """`ask` changes nothing, so a turn that fails or is abandoned leaves no trace."""

    def __init__(
        self,
        generator: Generator,
        system: str | None = None,
        *,
        parse_special: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """`tools` go into each prompt. `Generator.stream` needs them too, to read the calls."""
        self._generator = generator
        self._encoding: dict[str, Any] = {
            "parse_special": parse_special,
            "tools": tools,
            "template_kwargs": template_kwargs,
        }
        self._spelling = Spelling(generator.tokenizer)
        self._system: list[Message] = [{"role": "system", "content": system}] if system else []
        self._history: list[Message] = []
        self._calls: list[ToolCall] = []  # of the latest answer; they join it with their results
        self._tokens: list[int] = []  # the latest prompt and its answer

    def ask(self, text: str, max_tokens: int | None = None) -> Turn:
        """The next turn, with room for `max_tokens` or, if less, a quarter of the context.

        If `text` does not fit even with no history, `Generator.stream` refuses the turn. A long
        one is not worth encoding, so it raises the same ArgumentError here.
        """
        return self._turn([*self._history, {"role": "user", "content": text}], max_tokens)

    def give_results(self, results: Sequence[str], max_tokens: int | None = None) -> Turn:
        """As `ask`, but with a result for each call of the latest answer, in their order."""
        if isinstance(results, str) or not self._calls or len(results) != len(self._calls):
            raise ArgumentError(
                f"results must be a list with one for each call of the latest answer, which made "
                f"{len(self._calls)}",
                "results",
            )
        *earlier, answer = self._history
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in self._calls
        ]
        given: list[Message] = [
            {"role": "tool", "tool_call_id": call.id, "content": result}
            for call, result in zip(self._calls, results, strict=True)
        ]
        return self._turn([*earlier, {**answer, "tool_calls": calls}, *given], max_tokens)

    def record(
        self,
        turn: Turn,
        text: str,
        tokens: list[int],
        *,
        calls: Sequence[ToolCall] = (),
        reasoning: str | None = None,
    ) -> None:
        """Add a turn to the history, with as much of its answer as was given."""
        thought = {"reasoning_content": reasoning} if reasoning else {}
        self._history = [*turn.messages, {"role": "assistant", "content": text, **thought}]
        self._calls, self._tokens = list(calls), turn.prompt + tokens

    def clear(self) -> None:
        self._history, self._calls, self._tokens = [], [], []

    def _turn(self, messages: list[Message], max_tokens: int | None) -> Turn:
        context = self._generator.context
        wanted = whole_number("max_tokens", max_tokens, 0) if max_tokens is not None else 0
        prompt = self._within(messages, context - min(wanted or context, context // 4))
        if prompt is not None:
            return Turn(messages, ChatTokens(prompt), 0)
        # Whatever stays must be computed again, so make room for many turns at once.
        starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
        forgotten = bisect_left(
            starts[:-1],
            True,
            key=lambda start: self._within(messages[start:], context // 2) is not None,
        )
        messages = messages[starts[forgotten] :]
        return Turn(messages, ChatTokens(self._encode(messages)), forgotten)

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
            tokens = tokenizer.encode(chat, **self._encoding)
        else:
            tokens = tokenizer.fit(chat, self._generator.context, **self._encoding)
        return self._spelling.respell(tokens, self._tokens)
