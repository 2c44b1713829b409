"""Whose turn it is, when several threads use one generator."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 1.0  # seconds for which a paused request keeps its turn


class Turns:
    """Lets a request keep the cache from one round to the next.

    The core is correct however requests interleave, but each switch computes a prompt again. A
    plain lock will not do, because a stream may be left half read and never closed.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holder: object = None
        self._thread: int | None = None
        self._running = False
        self._paused_at = 0.0

    @contextmanager
    def take(self, request: object) -> Iterator[None]:
        """Run one round of `request`."""
        with self._changed:
            while not self._is_free_for(request):
                self._changed.wait(_PATIENCE / 4)
            self._holder, self._thread, self._running = request, threading.get_ident(), True
        try:
            yield
        finally:
            with self._changed:
                self._running, self._paused_at = False, time.monotonic()

    def release(self, request: object) -> None:
        with self._changed:
            if self._holder is request:
                self._holder = None
                self._changed.notify_all()

    def _is_free_for(self, request: object) -> bool:
        return not self._running and (
            self._holder in (None, request)
            or self._thread == threading.get_ident()  # it cannot go on while we wait
            or time.monotonic() - self._paused_at > _PATIENCE
        )
