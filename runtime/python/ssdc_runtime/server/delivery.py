"""Sending a reply, whole or as server-sent events, and stopping its job if the client leaves."""

import asyncio

from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.intake import departure
from ssdc_runtime.server.jobs import Dispatcher
from ssdc_runtime.server.replies.reply import Reply

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # the second is for nginx


class Delivery(Response):
    """Starlette may notice a lost client only when it writes, which a waiting job never does."""

    def __init__(self, reply: Reply, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._reply, self._dispatcher = reply, dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._watch(receive))
        try:
            if self._reply.is_streamed:
                events = StreamingResponse(
                    self._reply.events(), 200, _UNBUFFERED, "text/event-stream"
                )
                await events.stream_response(send)
            else:
                await JSONResponse(await self._reply.whole())(scope, receive, send)
        except OSError:
            pass  # how a server may report that the client has left
        finally:
            watcher.cancel()
            self._cancel()

    async def _watch(self, receive: Receive) -> None:
        await departure(receive)
        self._cancel()

    def _cancel(self) -> None:
        self._dispatcher.cancel(self._reply.job, ApiError(499, "the client has left"))
