"""One request, from rounds of token ids to pieces of text."""

import copy
import json
import os
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import fields
from typing import NamedTuple

from ssdc_runtime import _core
from ssdc_runtime.awaited import Awaited
from ssdc_runtime.result import Delta, Logprobs, Result, Stats, ToolCall
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.decoding import Chain, unchained
from ssdc_runtime.text.splitter import Splitter


class _Progress(NamedTuple):
    answer: Answer
    splitter: Splitter
    deltas: Chain[Delta] = None
    tokens: int = 0  # how many are in those
    is_over: bool = False


class Stream(Awaited[str]):
    """The answer in pieces. Work is done only while it is read, so dropping it stops the work.

    Threads that read it take turns, and each piece goes to one of them.
    """

    def __init__(
        self,
        session: _core.Session,
        prompt: list[int],
        answer: Answer,
        splitter: Splitter,
        end_tokens: Collection[int],
        scores_prompt: bool,
    ) -> None:
        self.prompt = prompt
        self.prompt_logprobs: list[Logprobs] | None = None  # from the first token on
        self._scores_prompt = scores_prompt
        self._session = session
        self.end_tokens = end_tokens
        self.tokens: list[int] = []  # so far
        self.logprobs: list[Logprobs] = []  # for each of them, if asked for
        self._lock, self._process = threading.RLock(), os.getpid()
        # The session keeps every token, and this is replaced in one step, so after Ctrl-C at any
        # point the work is simply done again.
        self._progress = _Progress(answer, splitter)
        self._unread: deque[Delta] = deque()

    def __next__(self) -> str:
        while (delta := self._next_delta()).kind != "text":
            pass
        return delta.text

    def deltas(self) -> Awaited[Delta]:
        """The pieces of the reasoning and of the calls too, each with its kind."""
        return _Deltas(self)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Stream":
        return self

    async def __aexit__(self, *_: object) -> None:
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
        deltas = unchained(self._progress.deltas)
        return Result(
            tokens=self.tokens,
            text="".join(delta.text for delta in deltas if delta.kind == "text"),
            finish_reason="stop" if reason == _core.FinishReason.stop else "length",
            stats=Stats(first_token_seconds=self._session.first_token_seconds, **counted),
            logprobs=self.logprobs or None,
            tool_calls=_finished_calls(deltas),
            reasoning="".join(delta.text for delta in deltas if delta.kind == "reasoning") or None,
            prompt_logprobs=self.prompt_logprobs,
        )

    def _next_delta(self) -> Delta:
        if self._process != os.getpid():  # its lock may belong to a thread that is not here
            if not self._lock.acquire(blocking=False):
                raise RuntimeError("this process was forked while another thread read this stream")
            self._process = os.getpid()
            self._lock.release()
        with self._lock:
            while not self._unread and not self._progress.is_over:
                self._decode()
                if not self._unread and not self._progress.is_over:
                    self._session.read()
            if self._unread:
                return self._unread.popleft()
        raise StopIteration

    def _decode(self) -> None:
        """Adds to what is unread the pieces that the session's new tokens make certain."""
        session, (answer, splitter, deltas, start, _) = self._session, self._progress
        answer, splitter, count = copy.copy(answer), copy.copy(splitter), start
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
        new = splitter.add(answer.take(), is_last=is_whole)
        for delta in new:
            deltas = deltas, delta
        self.tokens[start:] = session.tokens_from(start)
        self.logprobs[start:] = _copied(session.logprobs_from(start))
        if self._scores_prompt and self.tokens and not start:
            self.prompt_logprobs = _copied(session.prompt_logprobs)
        self._progress = _Progress(answer, splitter, deltas, count, is_over)
        self._unread += new
        if is_whole and session.stats.draft_failed:
            warnings.warn(
                "the draft's logits were not finite, so the target went on alone; "
                "if the draft is built in fp16, build it with `precision: bf16`",
                RuntimeWarning,
                stacklevel=4,
            )


class _Deltas(Awaited[Delta]):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __next__(self) -> Delta:
        return self._stream._next_delta()

    def close(self) -> None:
        self._stream.close()


def _copied(entries: list[_core.Logprobs]) -> list[Logprobs]:
    return [Logprobs(entry.token, entry.logprob, entry.top) for entry in entries]


def _finished_calls(deltas: list[Delta]) -> list[ToolCall]:
    arguments, calls = defaultdict(list), []
    for delta in deltas:
        if delta.kind == "arguments":
            arguments[delta.index].append(delta.text)
    for delta in deltas:
        if delta.kind == "call":
            with suppress(ValueError, RecursionError):  # it was cut short
                parsed = json.loads("".join(arguments[delta.index]))
                calls.append(ToolCall(delta.text, parsed, delta.id))
    return calls
