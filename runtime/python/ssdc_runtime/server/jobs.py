"""Reading the stream of each of a request's choices in a thread.

Requests wait in the generator's own queue. A stream that pauses can lose its slot, so a reader
never waits for its client.
"""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ssdc_runtime import (
    ArgumentError,
    Delta,
    Generator,
    Logprobs,
    NumericError,
    QueueFullError,
    Result,
    Stream,
)
from ssdc_runtime._core import Ticket
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.metrics import Metrics

_log = logging.getLogger(__name__)
_MOST_IDLE_READERS = 256  # requests further back in the queue get their threads later


@dataclass(frozen=True)
class Piece:
    choice: int
    delta: Delta
    logprobs: Sequence[Logprobs]  # of the tokens since the choice's last piece
    prompt_logprobs: Sequence[Logprobs] | None
    result: Result | None = None  # in a choice's last piece, which has no text

    @property
    def finish_reason(self) -> str | None:
        return self.result.finish_reason if self.result else None


class Job:
    """A request. Its first stream shows that it is valid, and the others are made when needed."""

    def __init__(
        self,
        open_stream: Callable[[int], Stream],
        choices: int,
        blame: Callable[[ArgumentError], ApiError],
    ) -> None:
        self.open_stream, self.choices, self.blame = open_stream, choices, blame
        first = open_stream(0)
        self.first_prompt, self.end_tokens = first.prompt, first.end_tokens
        self.streams = {0: first}  # by choice, until it ends
        self.tickets: dict[int, Ticket] = {}  # of the choices that run or wait
        self.begun = 0  # choices
        self.arrived = time.monotonic()
        self.has_text = self.ended = False
        self.outbox: asyncio.Queue[Piece | ApiError] = asyncio.Queue()

    async def pieces(self) -> AsyncIterator[Piece]:
        unfinished = self.choices
        while unfinished:
            if isinstance(piece := await self.outbox.get(), ApiError):
                raise piece
            unfinished -= piece.result is not None
            yield piece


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
        job.streams[0].enqueue(ticket)
        self._jobs.add(job)
        self._begin(job, ticket)
        self._go_on(job)

    def cancel(self, job: Job, reason: ApiError) -> None:
        """Does nothing to a job that has ended."""
        self._end(job, reason, "cancelled")

    def cancel_all(self, reason: ApiError) -> None:
        for job in list(self._jobs):
            self.cancel(job, reason)

    def _go_on(self, job: Job) -> None:
        """A request has one place in the queue. Further choices take only slots that are free.

        When none of its choices is left running, it takes that place again, at the back.
        """
        with suppress(QueueFullError):
            while job.begun < job.choices:
                self._begin(job, self._generator.reserve(0 if job.tickets else sys.maxsize))

    def _begin(self, job: Job, ticket: Ticket) -> None:
        choice, job.begun = job.begun, job.begun + 1
        job.tickets[choice] = ticket
        loop = asyncio.get_running_loop()
        reading = loop.run_in_executor(self._readers, self._read, job, choice, loop)
        reading.add_done_callback(partial(self._collect, job, choice))

    def _read(self, job: Job, choice: int, loop: asyncio.AbstractEventLoop) -> Piece:
        if choice not in job.streams:
            job.streams[choice] = job.open_stream(choice)
            job.streams[choice].enqueue(job.tickets[choice])
        stream, reported = job.streams[choice], 0
        if job.ended:  # perhaps before it had this stream to close
            stream.close()

        def piece(delta: Delta, result: Result | None = None) -> Piece:
            nonlocal reported
            scores, reported = stream.logprobs[reported:], len(stream.logprobs)
            return Piece(choice, delta, scores, stream.prompt_logprobs, result)

        for delta in stream.deltas():
            if not job.has_text:
                job.has_text = True
                self._metrics.first_text.observe(time.monotonic() - job.arrived)
            loop.call_soon_threadsafe(job.outbox.put_nowait, piece(delta))
        return piece(Delta("text", ""), stream.result())

    def _collect(self, job: Job, choice: int, reading: asyncio.Future[Piece]) -> None:
        job.tickets.pop(choice).release()
        if stream := job.streams.pop(choice, None):
            stream.close()
            if stream.tokens:
                self._metrics.add_tokens(len(stream.prompt), len(stream.tokens))
        if error := reading.exception():
            if not job.ended:  # otherwise it only says that the stream was closed
                self._end(job, _reported(job, error), "error")
            return
        last = reading.result()
        assert last.result
        self._metrics.add_result(last.result)
        if job.tickets or job.begun < job.choices:
            if not job.ended:
                job.outbox.put_nowait(last)
                self._go_on(job)
        else:
            self._metrics.duration.observe(time.monotonic() - job.arrived)
            self._end(job, last, last.result.finish_reason)

    def _end(self, job: Job, last: Piece | ApiError, outcome: str) -> None:
        if not job.ended:
            job.ended = True
            self._jobs.remove(job)
            for stream in job.streams.copy().values():  # a reader may be adding one
                stream.close()
            job.outbox.put_nowait(last)
            self._metrics.count(outcome)


def _reported(job: Job, error: BaseException) -> ApiError:
    if isinstance(error, ArgumentError):  # such as a grammar that cannot go on
        return job.blame(error)
    _log.error("A request failed", exc_info=error)
    known = isinstance(error, NumericError)
    return ApiError(500, str(error) if known else "generation failed; the server's log says why")
