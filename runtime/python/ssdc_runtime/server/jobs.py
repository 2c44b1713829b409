"""Reading each request's stream in a thread.

Requests wait in the generator's own queue. A stream that pauses can lose its slot, so a reader
never waits for its client.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from ssdc_runtime import Generator, Logprobs, NumericError, QueueFullError, Result, Stream
from ssdc_runtime._core import Ticket
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.metrics import Metrics

_log = logging.getLogger(__name__)
_MOST_IDLE_READERS = 256  # requests further back in the queue get their threads later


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
    """All but `_read` happens on the event loop."""

    def __init__(self, generator: Generator, max_queue: int, metrics: Metrics) -> None:
        self._generator, self._max_queue, self._metrics = generator, max_queue, metrics
        readers = generator.slots + min(max_queue, _MOST_IDLE_READERS)
        self._readers = ThreadPoolExecutor(readers, "ssdc-reader")
        self._jobs: set[Job] = set()

    def reserve(self) -> Ticket:
        try:
            return self._generator.reserve(self._max_queue)
        except QueueFullError as error:
            self._metrics.count("rejected")
            raise ApiError(
                429, str(error), code="queue_full", headers={"Retry-After": "1"}
            ) from None

    def submit(self, job: Job, ticket: Ticket) -> None:
        job.stream.enqueue(ticket)
        self._jobs.add(job)
        loop = asyncio.get_running_loop()
        reading = loop.run_in_executor(self._readers, self._read, job, loop)
        reading.add_done_callback(partial(self._collect, job))

    def cancel(self, job: Job, reason: ApiError) -> None:
        """Does nothing to a job that has ended."""
        self._end(job, reason, "cancelled")

    def cancel_all(self, reason: ApiError) -> None:
        for job in self._jobs:
            self.cancel(job, reason)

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
        self._jobs.remove(job)
        if job.stream.tokens:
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

    def _end(self, job: Job, last: Piece | ApiError, outcome: str) -> None:
        if not job.ended:
            job.ended = True
            job.stream.close()
            job.outbox.put_nowait(last)
            self._metrics.count(outcome)
