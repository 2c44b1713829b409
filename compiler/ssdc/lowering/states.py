"""What the recurrent layers of one model keep in a slot."""

from collections.abc import Sequence
from dataclasses import dataclass

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.graphs.tree_pass import Lineage
from ssdc.lowering.caches import CACHE
from ssdc.lowering.delta import Remembered
from ssdc.models.family import Recurrence
from ssdc_runtime import names


@dataclass(frozen=True)
class States:
    scope: str
    size: Recurrence
    rows: int  # of a table
    span: str
    goes_on: bool  # whether a pass may add to a tree that an earlier one began

    def buffers(self, layer: int) -> list[str]:
        return [f"{self.scope}{CACHE}{layer}.{kind}" for kind in Remembered._fields]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        size = self.size
        state = (size.key_heads, size.value_heads // size.key_heads, size.key_size, size.value_size)
        return [state, (size.history, size.channels), (self.rows, sum(size.row))]

    def read(self, graph: Graph, layer: int) -> Remembered:
        named = zip(self.buffers(layer), self.shapes, strict=True)
        return Remembered(*(graph.input(name, FLOAT, shape) for name, shape in named))

    def write(self, layer: int, results: Sequence[Tensor], *, in_place: bool) -> None:
        """The state, the tail and the pass's rows. The loop copies what is not written in place."""
        *whole, table = self.buffers(layer)
        for name, tensor, shape in zip(whole, results, self.shapes, strict=False):
            tensor.graph.output(name if in_place else names.NEW_ROWS.format(name), tensor, shape)
        rows = results[-1]
        rows.graph.output(names.NEW_ROWS.format(table), rows, (self.span, sum(self.size.row)))

    def read_lineage(self, graph: Graph) -> Lineage:
        def read(name: str, *shape: int | str) -> Tensor:
            return graph.input(name.format(self.scope), INT32, shape)

        return Lineage(
            read(names.FOLDED, self.rows),
            read(names.TAIL, self.size.history),
            read(names.ANCESTORS, self.span, self.span),
            read(names.OLDER, self.span, self.rows) if self.goes_on else None,
            read(names.HISTORY, self.span, self.size.history),
        )
