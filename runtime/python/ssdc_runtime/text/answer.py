"""An answer's text as its tokens arrive: whole characters only, and nothing of a stop string."""

from collections.abc import Callable, Sequence

_BROKEN = "\ufffd"  # what the first bytes of a character decode to
_TAIL = 4  # tokens of a prompt that are decoded along with the answer's first


class Answer:
    def __init__(
        self,
        decode: Callable[[Sequence[int]], str],
        stops: Sequence[str],
        before: Sequence[int] = (),
    ) -> None:
        """`before` is the text that the answer continues, which decides its leading space."""
        self.text = ""
        self.stopped = False
        self._decode = decode
        self._stops = stops
        self._finished = False
        self._taken = 0
        # How a token decodes depends on its neighbours, so tokens are decoded in a window that
        # begins with some whose text is settled.
        tail = list(before[-_TAIL:])
        self._window = [] if _BROKEN in decode(tail) else tail
        self._settled_tokens = len(self._window)
        self._window_read = len(decode(self._window))  # characters that are not new

    def add(self, token: int) -> None:
        self._window = [*self._window, token]  # a new list, so that a shallow copy is a snapshot
        decoded = self._decode(self._window)
        whole = decoded.rstrip(_BROKEN)
        if len(whole) <= self._window_read:
            return
        self._append(whole[self._window_read :])
        self._window_read = len(whole)
        if whole == decoded:
            self._window = self._window[self._settled_tokens :]
            self._settled_tokens = len(self._window)
            self._window_read = len(self._decode(self._window))

    def finish(self) -> None:
        """No more tokens will come, so nothing is held back any longer."""
        if not self.stopped:
            self._append(self._decode(self._window)[self._window_read :])
        self._finished = True

    def take(self) -> str:
        """The text that has become certain since the last call."""
        end = len(self.text) - (0 if self._finished else self._possible_stop())
        piece, self._taken = self.text[self._taken : end], end
        return piece

    def _append(self, piece: str) -> None:
        self.text += piece
        found = [at for stop in self._stops if (at := self.text.find(stop, self._taken)) >= 0]
        if found:
            self.text, self.stopped = self.text[: min(found)], True

    def _possible_stop(self) -> int:
        """The length of the longest ending of the text that could grow into a stop string."""
        ending = self.text[self._taken :]
        for start in range(len(ending)):
            if any(stop.startswith(ending[start:]) for stop in self._stops):
                return len(ending) - start
        return 0
