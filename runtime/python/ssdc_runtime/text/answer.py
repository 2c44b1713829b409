"""An answer's text as its tokens arrive: whole characters only, and nothing of a stop string."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence

from ssdc_runtime.text.decoding import BROKEN, Chain, Decode, Window, unchained


class Answer:
    """Its fields are replaced and never changed in place, so a shallow copy is a snapshot."""

    def __init__(
        self,
        decode: Decode,
        stops: Collection[str],
        before: Sequence[int] = (),
        byte_tokens: Mapping[int, int] | None = None,
        least: int = 0,
    ) -> None:
        """`before` is the text that the answer continues, which decides its leading space.

        A stop string that ends within the first `least` tokens stops nothing.
        """
        self.stopped = False
        self._window = Window.after(before, decode, byte_tokens or {})
        self._stops = sorted(set(stops))
        self._last_bytes = {stop[-1].encode(errors="replace")[-1] for stop in stops}
        self._finished = False
        self._early = least + 1  # counts down to the first token that may stop it
        self._taken: Chain[str] = None
        self._held = ""  # certain, but not yet taken
        self._length = 0  # of both

    @property
    def text(self) -> str:
        return "".join([*unchained(self._taken), self._held])

    @property
    def length(self) -> int:
        """Of the text so far, with a character that is not yet whole, but no open run of bytes."""
        return self._length + (0 if self._finished else self._window.doubtful)

    def add(self, token: int) -> None:
        self._early -= 1
        self._window, piece = self._window.add(token)
        self._append(piece)
        # A stop string that ends in a run of bytes ends the answer, and so makes the run certain.
        if self._window.byte_tokens.get(token) in self._last_bytes:
            rest = self._window.rest().rstrip(BROKEN)
            if self._first_stop(rest) is not None:
                self._append(rest)

    def finish(self) -> None:
        """No more tokens will come, so nothing is held back any longer."""
        if not self.stopped and not self._finished:
            self._append(self._window.rest())
        self._finished = True

    def take(self) -> str:
        """The text that has become certain since the last call."""
        end = len(self._held) if self._finished else self._possible_stop()
        piece, self._held = self._held[:end], self._held[end:]
        if piece:
            self._taken = self._taken, piece
        return piece

    def _append(self, piece: str) -> None:
        end = self._first_stop(piece) if piece else None
        held = (self._held + piece)[:end]
        self._length += len(held) - len(self._held)
        self._held, self.stopped = held, self.stopped or end is not None

    def _first_stop(self, piece: str) -> int | None:
        """Where the first stop string that ends in `piece` begins, counting the held text."""
        text, old = self._held + piece, len(self._held)
        ended = (stop for stop in self._stops if stop[-1] in piece and self._early <= 0)
        found = (text.find(stop, max(0, old - len(stop) + 1)) for stop in ended)
        return min((at for at in found if at >= 0), default=None)

    def _possible_stop(self) -> int:
        """Where the longest ending of the held text that could grow into a stop string begins."""
        for start in range(len(self._held) if self._stops else 0):
            ending = self._held[start:]
            at = bisect_left(self._stops, ending)
            if at < len(self._stops) and self._stops[at].startswith(ending):
                return start
        return len(self._held)
