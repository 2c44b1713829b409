"""One request, from rounds of token ids to pieces of text."""

import copy
import os
import threading
import warnings
from collections.abc import Collection, Iterator
from dataclasses import fields

from ssdc_runtime import _core
from ssdc_runtime.result import Delta, Logprobs, Result, Stats
from ssdc_runtime.text.answer import Answer


class Stream(Iterator[str]):
    """The answer in pieces. Work is done only while it is read, so dropping it stops the work.

    Threads that read it take turns, and each piece goes to one of them.
    """

    def __init__(
        self, session: _core.Session, prompt: list[int], answer: Answer, end_tokens: Collection[int]
    ) -> None:
        self.prompt = prompt
        self.prompt_logprobs: list[Logprobs] | None = None
        self._session = session
        self.end_tokens = end_tokens
        self.tokens: list[int] = []  # so far
        self.logprobs: list[Logprobs] = []  # for each of them, if asked for
        self._lock, self._process = threading.RLock(), os.getpid()
        # The text, the tokens in it, and whether it is over. The session keeps every token, and
        # this is replaced in one step, so after Ctrl-C at any point the work is simply done again.
        self._progress = answer, 0, False

    def __next__(self) -> str:
        if self._process != os.getpid():  # its lock may belong to a thread that is not here
            if not self._lock.acquire(blocking=False):
                raise RuntimeError("this process was forked while another thread read this stream")
            self._process = os.getpid()
            self._lock.release()
        with self._lock:
            while not self._progress[-1]:
                if piece := self._decode():
                    return piece
                self._session.read()
        raise StopIteration

    def deltas(self) -> Iterator[Delta]:
        """The pieces with their kinds."""
        return (Delta("text", piece) for piece in self)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def enqueue(self, ticket: _core.Ticket) -> None:
        """Join the queue at the place from `Generator.reserve`, and not when first read."""
        self._session.enqueue(ticket)

    def close(self) -> None:
        """End the request early. Any thread may call this."""
        self._session.cancel()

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
            text=self._progress[0].text,
            finish_reason="stop" if reason == _core.FinishReason.stop else "length",
            stats=Stats(first_token_seconds=self._session.first_token_seconds, **counted),
            logprobs=self.logprobs or None,
        )

    def _decode(self) -> str:
        """The text that the session's new tokens make certain."""
        session, (answer, start, _) = self._session, self._progress
        answer, count = copy.copy(answer), start
        for count, token in enumerate(session.tokens_from(start), start + 1):
            if token not in self.end_tokens:
                answer.add(token)
            if answer.stopped or token in self.end_tokens:
                session.stop_at(count)
                break
        is_over = session.finished
        is_whole = is_over and session.finish_reason != _core.FinishReason.cancelled
        if is_whole:
            answer.finish()
            if answer.stopped:
                session.stop_at(count)
        piece = answer.take()
        self.tokens[start:] = session.tokens_from(start)
        self.logprobs[start:] = [
            Logprobs(entry.token, entry.logprob, entry.top)
            for entry in session.logprobs_from(start)
        ]
        self._progress = answer, count, is_over
        if is_whole and session.stats.draft_failed:
            warnings.warn(
                "the draft's logits were not finite, so the target went on alone; "
                "if the draft is built in fp16, build it with `precision: bf16`",
                RuntimeWarning,
                stacklevel=3,
            )
        return piece
