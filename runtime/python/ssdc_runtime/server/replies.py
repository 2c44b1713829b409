"""A job's pieces as OpenAI's documents: one for the whole answer, or a chunk for each piece."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any

from ssdc_runtime import Result
from ssdc_runtime.server import logprobs
from ssdc_runtime.server.jobs import Job, Piece
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.spelling import Spelling

Document = dict[str, Any]


class Reply(ABC):
    ID_PREFIX: str
    WHOLE: str
    CHUNK: str

    def __init__(self, job: Job, model: str, spelling: Spelling, answer: Answer | None) -> None:
        """`answer` decodes as the job's stream does. It is None without log-probabilities."""
        self.job = job
        self._spelling = spelling
        self._aligner = logprobs.Aligner(spelling, answer) if answer else None
        self._head = {
            "id": f"{self.ID_PREFIX}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    async def whole(self) -> Document:
        placed: logprobs.Placed = []
        async for piece in self.job.pieces():
            placed += self._place(piece)
        assert piece.result
        choice = self._choice(self._content(piece.result.text), placed, piece.result)
        usage = self._usage(piece.result)
        return self._head | {"object": self.WHOLE, "choices": [choice], "usage": usage}

    async def chunks(self, include_usage: bool) -> AsyncIterator[Document]:
        head = self._head | {"object": self.CHUNK} | ({"usage": None} if include_usage else {})
        if opening := self._opening():
            yield head | {"choices": [self._choice(opening, [], None)]}
        async for piece in self.job.pieces():
            choice = self._choice(self._change(piece.text), self._place(piece), piece.result)
            yield head | {"choices": [choice]}
            if piece.result and include_usage:
                yield head | {"choices": [], "usage": self._usage(piece.result)}

    def _place(self, piece: Piece) -> logprobs.Placed:
        if self._aligner is None:
            return []
        ending = piece.result.finish_reason if piece.result else None
        return self._aligner.advance(piece.text, piece.logprobs, ending)

    def _choice(self, content: Document, placed: logprobs.Placed, end: Result | None) -> Document:
        return {
            "index": 0,
            **content,
            "logprobs": self._logprobs(placed) if self._aligner else None,
            "finish_reason": end.finish_reason if end else None,
        }

    def _usage(self, result: Result) -> Document:
        prompt, generated = self.job.prompt_tokens, len(result.tokens)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {
                "cached_tokens": max(0, prompt - result.stats.prefill_tokens)
            },
        }

    def _opening(self) -> Document | None:
        return None

    @abstractmethod
    def _content(self, text: str) -> Document: ...

    @abstractmethod
    def _change(self, text: str) -> Document: ...

    @abstractmethod
    def _logprobs(self, placed: logprobs.Placed) -> Document: ...


class ChatReply(Reply):
    ID_PREFIX, WHOLE, CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _opening(self) -> Document:
        return {"delta": {"role": "assistant", "content": ""}}

    def _content(self, text: str) -> Document:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _change(self, text: str) -> Document:
        return {"delta": {"content": text} if text else {}}

    def _logprobs(self, placed: logprobs.Placed) -> Document:
        return logprobs.for_chat(self._spelling, placed)


class CompletionReply(Reply):
    ID_PREFIX, WHOLE, CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(
        self, job: Job, model: str, spelling: Spelling, answer: Answer | None, prompt_length: int
    ) -> None:
        super().__init__(job, model, spelling, answer)
        self._prompt_length = prompt_length  # in characters

    def _content(self, text: str) -> Document:
        return {"text": text}

    _change = _content

    def _logprobs(self, placed: logprobs.Placed) -> Document:
        return logprobs.for_completion(self._spelling, placed, self._prompt_length)
