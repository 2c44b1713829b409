"""Admitting requests, and reading each one's stream in a thread.

The core batches the streams that are being read. A stream that pauses can lose its slot, so no
more are read than there are slots, and a reader never waits for its client.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from ssdc_runtime import Logprobs, NumericError, Result, Stream
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.metrics import Metrics

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    text: str
    logprobs: Sequence[Logprobs]  # of the tokens since the last piece, but for an end token
    result: Result | None = None  # in the last piece, which has no text


@dataclass(eq=False)
class Job:
    stream: Stream
    prompt_tokens: int
    arrived: float = field(default_factory=time.monotonic)
    ended: bool = False
    outbox: asyncio.Queue[Piece | ApiError] = field(default_factory=asyncio.Queue)

    async def pieces(self) -> AsyncIterator[Piece]:
        while isinstance(piece := await self.outbox.get(), Piece):
            yield piece
            if piece.result:
                return
        raise piece


class Dispatcher:
    """Runs jobs in the order they came. All but `_read` happens on the event loop."""

    def __init__(self, slots: int, max_queue: int, metrics: Metrics) -> None:
        self._slots, self._max_queue = slots, max_queue
        self._metrics = metrics
        self._workers = ThreadPoolExecutor(slots, "ssdc-slot")
        self._waiting: list[Job] = []
        self._running: set[Job] = set()
        metrics.queued.set_function(lambda: len(self._waiting))
        metrics.running.set_function(lambda: len(self._running))

    def check_room(self) -> None:
        # A job that was cancelled keeps its worker until the round ends, but not its place.
        admitted = len(self._waiting) + sum(not job.ended for job in self._running)
        if admitted >= self._slots + self._max_queue:
            self._metrics.count("rejected")
            raise ApiError(
                429,
                f"every slot is busy and the queue is at its limit of {self._max_queue}; "
                "try again later",
                code="queue_full",
                headers={"Retry-After": "1"},
            )

    def submit(self, job: Job) -> None:
        self.check_room()
        self._waiting.append(job)
        self._start_next()

    def cancel(self, job: Job, reason: ApiError) -> None:
        """Does nothing to a job that has ended."""
        if job in self._waiting:
            self._waiting.remove(job)
        self._end(job, reason, "cancelled")

    def cancel_all(self, reason: ApiError) -> None:
        for job in [*self._waiting, *self._running]:
            self.cancel(job, reason)

    def _start_next(self) -> None:
        if self._waiting and len(self._running) < self._slots:
            job, loop = self._waiting.pop(0), asyncio.get_running_loop()
            self._running.add(job)
            reading = loop.run_in_executor(self._workers, self._read, job, loop)
            reading.add_done_callback(partial(self._collect, job))

    def _read(self, job: Job, loop: asyncio.AbstractEventLoop) -> Piece:
        reported = 0

        def new_scores() -> list[Logprobs]:
            nonlocal reported
            scores, reported = job.stream.logprobs[reported:], len(job.stream.logprobs)
            return [score for score in scores if score.token not in job.stream.end_tokens]

        for index, text in enumerate(job.stream):
            if index == 0:
                self._metrics.first_text.observe(time.monotonic() - job.arrived)
            loop.call_soon_threadsafe(job.outbox.put_nowait, Piece(text, new_scores()))
        return Piece("", new_scores(), job.stream.result())

    def _collect(self, job: Job, reading: asyncio.Future[Piece]) -> None:
        self._running.remove(job)
        self._metrics.add_tokens(job.prompt_tokens, len(job.stream.tokens))
        if (error := reading.exception()) is None:
            last = reading.result()
            assert last.result
            self._metrics.add_result(last.result, time.monotonic() - job.arrived)
            self._end(job, last, last.result.finish_reason)
        elif not job.ended:  # otherwise it only says that the stream was closed
            _log.error("A request failed", exc_info=error)
            known = isinstance(error, NumericError)
            message = str(error) if known else "generation failed; the server's log says why"
            self._end(job, ApiError(500, message), "error")
        self._start_next()

    def _end(self, job: Job, last: Piece | ApiError, outcome: str) -> None:
        if not job.ended:
            job.ended = True
            job.stream.close()
            job.outbox.put_nowait(last)
            self._metrics.count(outcome)
