"""Parsing, tokenising and compiling, off the event loop, and only for clients that are there."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, cast

from starlette.types import Receive

from ssdc_runtime import ArgumentError
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.metrics import Metrics
from ssdc_runtime.server.schema import Request, parse

_Body = TypeVar("_Body", bound=Request)
_Prepared = TypeVar("_Prepared")
_LARGE = 8192  # bytes


async def departure(receive: Receive) -> None:
    """Returns when the client has left. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass


class Intake:
    """Large bodies have threads of their own, and so do grammars, so others never wait for them."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._threads = {  # by whether a body is large, and whether it needs a grammar
            (False, False): ThreadPoolExecutor(4, "ssdc-intake"),
            (True, False): ThreadPoolExecutor(1, "ssdc-intake-large"),
            (False, True): ThreadPoolExecutor(4, "ssdc-grammar"),
            (True, True): ThreadPoolExecutor(1, "ssdc-grammar-large"),
        }

    async def prepare(
        self,
        kind: type[_Body],
        content: bytes,
        prepare: Callable[[_Body], _Prepared],
        receive: Receive,
    ) -> _Prepared:
        def work(may_compile: bool) -> _Prepared | None:
            body = parse(kind, content)
            if body.needs_grammar() and not may_compile:
                return None  # it waits as bytes, which take far less memory than its objects
            try:
                return prepare(body)
            except ArgumentError as error:
                raise body.blame(error) from None

        for may_compile in (False, True):
            threads = self._threads[len(content) > _LARGE, may_compile]
            if (done := await self._run(partial(work, may_compile), threads, receive)) is not None:
                break
        return cast(_Prepared, done)

    async def _run(
        self, work: Callable[[], _Prepared], threads: ThreadPoolExecutor, receive: Receive
    ) -> _Prepared:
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
