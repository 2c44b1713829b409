"""One request, from rounds of token ids to pieces of text."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import fields

from ssdc_runtime import _core
from ssdc_runtime.result import Logprobs, Result, Stats
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.turns import Turns


class Stream(Iterator[str]):
    """The answer in pieces. Work is done only while it is read, so dropping it stops the work."""

    def __init__(
        self, session: _core.Session, answer: Answer, end_tokens: Collection[int], turns: Turns
    ) -> None:
        self._session = session
        self._answer = answer
        self.end_tokens = end_tokens
        self._turns = turns
        self._ticket = object()  # stands for us in `turns`, without keeping us alive
        self.tokens: list[int] = []  # so far
        self.logprobs: list[Logprobs] = []  # for each of them, if asked for
        self._first_token_seconds = 0.0

    def __next__(self) -> str:
        while not self._session.finished:
            if piece := self._round():
                return piece
        raise StopIteration

    def close(self) -> None:
        """End the request early. Any thread may call this."""
        self._session.cancel()
        self._turns.release(self._ticket)

    def result(self) -> Result:
        """Read to the end, and give the whole answer."""
        for _ in self:
            pass
        reason, stats = self._session.finish_reason, self._session.stats
        if reason == _core.FinishReason.cancelled:
            raise ValueError("the stream was closed before its end, so it has no result")
        counted = {f.name: getattr(stats, f.name) for f in fields(Stats) if hasattr(stats, f.name)}
        return Result(
            tokens=self.tokens,
            text=self._answer.text,
            finish_reason="stop" if reason == _core.FinishReason.stop else "length",
            stats=Stats(first_token_seconds=self._first_token_seconds, **counted),
            logprobs=self.logprobs or None,
        )

    def _round(self) -> str:
        with self._turns.take(self._ticket):
            tokens = self._session.step()
        if not self.tokens:
            self._first_token_seconds = self._session.stats.prefill_seconds
        for used, token in enumerate(tokens, start=1):
            self.tokens.append(token)
            if token not in self.end_tokens:
                self._answer.add(token)
            if self._answer.stopped or token in self.end_tokens:
                self._session.stop(unused=len(tokens) - used)
                break
        for entry in self._session.logprobs[: len(self.tokens) - len(self.logprobs)]:
            self.logprobs.append(Logprobs(entry.token, entry.logprob, entry.top))
        if self._session.finished:
            self._finish()
        return self._answer.take()

    def _finish(self) -> None:
        self._turns.release(self._ticket)
        if self._session.finish_reason == _core.FinishReason.cancelled:
            return
        self._answer.finish()
        if self._answer.stopped:
            self._session.stop()
        if self._session.stats.draft_failed:
            warnings.warn(
                "the draft's logits were not finite, so the target went on alone; "
                "if the draft is built in fp16, build it with `precision: bf16`",
                RuntimeWarning,
                stacklevel=2,
            )
