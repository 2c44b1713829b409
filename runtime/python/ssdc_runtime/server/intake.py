"""Parsing and tokenising, off the event loop, and only for clients that are still there."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from starlette.types import Receive

from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.metrics import Metrics

_Prepared = TypeVar("_Prepared")
_LARGE = 8192  # bytes


async def departure(receive: Receive) -> None:
    """Returns when the client has left. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass


class Intake:
    """Large bodies take turns in a thread of their own, so small ones never wait for them."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._small = ThreadPoolExecutor(4, "ssdc-intake")
        self._large = ThreadPoolExecutor(1, "ssdc-intake-large")

    async def run(self, work: Callable[[], _Prepared], size: int, receive: Receive) -> _Prepared:
        threads = self._large if size > _LARGE else self._small
        working = asyncio.get_running_loop().run_in_executor(threads, work)
        leaving = asyncio.create_task(departure(receive))
        try:
            await asyncio.wait(
                cast(list[asyncio.Future[Any]], [working, leaving]),
                return_when=asyncio.FIRST_COMPLETED,
            )
            if working.done():
                return working.result()
        finally:
            leaving.cancel()
            working.cancel()  # work that has not begun never will
            del working  # or a cycle through its error keeps the parsed body until a collection
        self._metrics.count("cancelled")
        raise ApiError(499, "the client has left")
