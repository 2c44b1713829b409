"""Which slot each token of a pass belongs to, and which cache rows it may look at."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ssdc.graphs.builder import INT32, Tensor


class Packing(NamedTuple):
    members: Tensor  # [slots, span], the tokens of the pass that each slot attends for, padded
    places: Tensor  # [width], where each token of the pass is among all of those


class Lineage(NamedTuple):
    """The inputs that every recurrent layer shares. docs/bundle.md defines them."""

    folded: Tensor
    tail: Tensor
    ancestors: Tensor
    older: Tensor | None
    history: Tensor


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
    base: Tensor | None = None  # [1], the position of the first row, if that is not 0

    def near(self, base: Tensor, capacity: int) -> "Pass":
        """The same pass for a cache that begins at `base`. Only padding has rows before that."""
        start, prefix, paths = (
            (rows - base).apply("Max", 0) for rows in (self.start, self.prefix, self.paths)
        )
        rows = base.graph.constant([range(capacity)], INT32)
        return Pass(self.positions, start, prefix, paths, rows, None, base=base)

    def settled(self) -> "Pass":
        """With each token seeing the rows before its position, and no row of its own."""
        prefix = self.positions.unsqueeze(1)
        paths = (prefix - 1).apply("Max", 0)
        return replace(self, start=prefix.graph.constant([0], INT32), prefix=prefix, paths=paths)

    def ahead(self) -> "Pass":
        """For a run of tokens that are in place, with each seeing all of them."""
        return replace(self, prefix=self.prefix.apply("Max", self.positions.reduce("Max") + 1))

    def mask(self, sliding: Tensor | int | None = None) -> Tensor:
        """[width, window], true where a token may look: at no more than `sliding` positions."""
        settled, paths = self.rows < self.prefix, self.paths
        if sliding:  # in a tree, rows are not positions, but entry i of a path is i positions back
            back = sliding.cast(INT32) if isinstance(sliding, Tensor) else sliding
            own = self.positions - self.base if self.base else self.positions
            settled = settled & (self.rows > own.unsqueeze(1) - back)
            paths = paths.slice(0, sliding)
        return settled.cast(INT32).put(paths, (paths >= 0).cast(INT32)) > 0
