"""Reading a stream with `for` or with `async for`."""

from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Item = TypeVar("_Item")


class Awaited(Iterator[_Item]):
    """An iterator that asyncio can read too. Cancelling that reader closes it."""

    def close(self) -> None:
        raise NotImplementedError

    async def __aiter__(self) -> AsyncIterator[_Item]:
        try:
            while (item := await self._read()) is not None:
                yield item
        finally:  # the task may have been cancelled in the body of its loop
            self.close()

    async def __anext__(self) -> _Item:
        if (item := await self._read()) is None:
            raise StopAsyncIteration
        return item

    async def _read(self) -> _Item | None:
        import asyncio  # which most programs need not load

        try:
            return await asyncio.wrap_future(self._reader.submit(next, self, None))
        except asyncio.CancelledError:
            self.close()
            raise

    @cached_property
    def _reader(self) -> "Executor":
        """In a shared pool, streams that wait for a slot would starve the one that holds it."""
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "ssdc-stream")
