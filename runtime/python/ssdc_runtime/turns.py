"""Whose turn it is, when more requests use one generator than it has slots."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_PATIENCE = 1.0  # seconds for which a paused request keeps its turn


@dataclass
class _Holder:
    thread: int
    paused_at: float | None = None  # None during a round


class Turns:
    """Lets a request keep its slot from one round to the next.

    The core is correct however requests interleave, but each change of slot computes a prompt
    again. A semaphore will not do, because a stream may be left half read and never closed.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._changed = threading.Condition()
        self._holders: dict[object, _Holder] = {}

    @contextmanager
    def take(self, request: object) -> Iterator[None]:
        """Run one round of `request`."""
        holder = _Holder(threading.get_ident())
        with self._changed:
            while request not in self._holders and not self._make_room():
                self._changed.wait(_PATIENCE / 4)
            self._holders[request] = holder
        try:
            yield
        finally:
            holder.paused_at = time.monotonic()

    def release(self, request: object) -> None:
        with self._changed:
            if self._holders.pop(request, None):
                self._changed.notify_all()

    def _make_room(self) -> bool:
        if len(self._holders) < self._slots:
            return True
        paused = [(h.paused_at, r, h.thread) for r, h in self._holders.items() if h.paused_at]
        for since, request, thread in sorted(paused, key=lambda entry: entry[0]):
            # One that this very thread reads cannot go on while we wait.
            if thread == threading.get_ident() or time.monotonic() - since > _PATIENCE:
                self._holders.pop(request, None)
                return True
        return False
