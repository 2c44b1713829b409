"""The application on a socket of its own, until a signal drains it."""

import asyncio
import signal
import socket

import uvicorn

from ssdc_runtime import Generator
from ssdc_runtime.server.app import create_app
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.settings import Settings

_FAREWELL_SECONDS = 5  # after the drain, for clients to read the error that ends their answers


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise OSError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    # Connections inherit this. asyncio sets it only on sockets that name their protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """On SIGTERM or SIGINT it closes its socket, and finishes the requests that it has admitted."""

    def __init__(self, generator: Generator, settings: Settings) -> None:
        self._app = create_app(generator, settings)
        self._drain_seconds = settings.drain_seconds
        patience = int(settings.drain_seconds) + _FAREWELL_SECONDS
        super().__init__(
            uvicorn.Config(
                self._app,
                log_config=None,
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=patience,
            )
        )

    def handle_signals(self) -> None:
        """After a drain uvicorn passes the signal on, and by default that would kill us."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "should_exit", True))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        def give_up() -> None:
            self._app.state.dispatcher.cancel_all(ApiError(503, "the server is shutting down"))

        asyncio.get_running_loop().call_later(self._drain_seconds, give_up)
        await super().shutdown(sockets)
        give_up()  # a second Ctrl-C ends the wait early
