"""Which slot each token of a pass belongs to, and which cache rows it may look at."""

from dataclasses import dataclass
from typing import NamedTuple

from ssdc.graphs.builder import INT32, Tensor


class Packing(NamedTuple):
    members: Tensor  # [slots, span], the tokens of the pass that each slot attends for, padded
    places: Tensor  # [width], where each token of the pass is among all of those


@dataclass(frozen=True)
class Pass:
    """The inputs that every attention layer shares."""

    positions: Tensor  # [width], for the rotation
    start: Tensor  # [1], the cache row of the first token; the others follow it
    prefix: Tensor  # [width, 1], the leading rows that a token sees, each at its own position
    paths: Tensor  # [width, depth + 1], its own row, its parent's, and so on; the last repeats
    rows: Tensor  # [1, window], counting from 0
    window: Tensor | None  # [1], the leading cache rows that attention reads; None is all
    first: int = 0  # no prefix includes the rows before this one; `rows` hides them

    def mask(self, sliding: Tensor | int | None = None) -> Tensor:
        """[width, window], true where a token may look: at no more than `sliding` positions."""
        settled, paths = self.rows < self.prefix, self.paths
        if sliding:  # in a tree, rows are not positions, but entry i of a path is i positions back
            back = sliding.cast(INT32) if isinstance(sliding, Tensor) else sliding
            settled = settled & (self.rows > self.positions.unsqueeze(1) - back)
            paths = paths.slice(0, sliding)
        return settled.cast(INT32).put(paths, (paths >= 0).cast(INT32)) > 0
