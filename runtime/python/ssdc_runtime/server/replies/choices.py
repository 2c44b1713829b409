"""The documents of chats and completions: one for all the choices, or a chunk for each piece."""

import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from ssdc_runtime import Delta
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.jobs import Job
from ssdc_runtime.server.logprobs import Placed
from ssdc_runtime.server.replies.reply import Document, Reply, Usage, event, new_id
from ssdc_runtime.server.schema import Body


@dataclass
class Change:
    """What is added to a choice."""

    choice: int
    deltas: list[Delta] = field(default_factory=list)
    placed: Placed = field(default_factory=list)
    finish_reason: str | None = None


class ChoicesReply(Reply):
    ID_PREFIX: str
    WHOLE: str
    CHUNK: str

    def __init__(self, job: Job, body: Body, model: str) -> None:
        super().__init__(job, body.stream)
        self._streams_usage = body.stream_options.include_usage
        self._usage = Usage()
        self._head = {"id": new_id(self.ID_PREFIX), "created": int(time.time()), "model": model}

    async def whole(self) -> Document:
        totals = [Change(choice) for choice in range(self.job.choices)]
        async for change in self._changes():
            total = totals[change.choice]
            total.deltas += change.deltas
            total.placed += change.placed
            total.finish_reason = change.finish_reason
        choices = [self._choice(total, self._content(total.deltas)) for total in totals]
        return self._head | {"object": self.WHOLE, "choices": choices, "usage": self._counts()}

    async def events(self) -> AsyncIterator[str]:
        head = self._head | {"object": self.CHUNK}
        head |= {"usage": None} if self._streams_usage else {}
        try:
            async for change in self._changes():
                yield event(head | {"choices": [self._choice(change, self._chunk(change.deltas))]})
            if self._streams_usage:
                yield event(head | {"choices": [], "usage": self._counts()})
        except ApiError as error:
            yield event(error.document())
        yield "data: [DONE]\n\n"

    def _choice(self, change: Change, content: Document) -> Document:
        return {
            "index": change.choice,
            **content,
            "logprobs": self._logprobs(change),
            "finish_reason": change.finish_reason,
        }

    def _counts(self) -> Document:
        usage = self._usage
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }

    @abstractmethod
    def _changes(self) -> AsyncIterator[Change]:
        """It also counts the usage."""

    @abstractmethod
    def _content(self, deltas: Sequence[Delta]) -> Document: ...

    def _chunk(self, deltas: Sequence[Delta]) -> Document:
        return self._content(deltas)

    @abstractmethod
    def _logprobs(self, change: Change) -> Document | None: ...
