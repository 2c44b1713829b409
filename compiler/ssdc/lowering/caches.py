"""The static key and value caches of one model."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from ssdc.graphs.builder import INT32, INT64, Graph, Tensor
from ssdc.models.family import Dimensions
from ssdc_runtime import names

CACHE = ".cache."  # in a buffer's name, between the scope and the layer


@dataclass(frozen=True)
class Caches:
    scope: str  # the role for the first slot, and names.LATER_SLOT for the others
    dimensions: Dimensions
    dtype: DataType
    capacity: int  # rows: the context, and scratch for the most that one round writes
    span: str = "width"  # the size that counts the tokens which a pass writes

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, self.dimensions.kv_heads, self.capacity, self.dimensions.head_dim)

    def buffers(self, layer: int) -> list[str]:
        return [f"{self.scope}{CACHE}{layer}.{kind}" for kind in ("key", "value")]

    def read(self, graph: Graph, layer: int) -> list[Tensor]:
        """Declare a layer's keys and values as inputs."""
        return [graph.input(name, self.dtype, self.shape) for name in self.buffers(layer)]

    def update(self, layer: int, updated: list[Tensor]) -> None:
        """Declare them as outputs too. They share the inputs' buffers, so nothing is copied."""
        for name, tensor in zip(self.buffers(layer), updated, strict=True):
            tensor.graph.output(name, tensor, self.shape)

    def write_compact(self, graph: Graph, layers: Sequence[int], depth: int) -> None:
        """A `compact` graph: copy the rows `sources` to the run that begins at `destination`."""
        sources = graph.input(names.SOURCES.format(self.scope), INT32, [depth])
        destination = graph.input(names.DESTINATION.format(self.scope), INT32, [1]).cast(INT64)
        for layer in layers:
            moved = [
                cache.apply("TensorScatter", cache.take(sources, axis=2), destination, axis=2)
                for cache in self.read(graph, layer)
            ]
            self.update(layer, moved)


class AppendedCaches(Caches):
    """For graphs that cannot update an input. They output new rows, and the loop copies them in.

    A row holds one token's keys and values, so that the copy is one range and a window is the
    start of the buffer.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.capacity, 2 * self.dimensions.kv_heads, self.dimensions.head_dim)

    def buffers(self, layer: int) -> list[str]:
        return [f"{self.scope}{CACHE}{layer}"]

    def read_window(self, graph: Graph, layer: int) -> Tensor:
        return graph.input(self.buffers(layer)[0], self.dtype, ["window", *self.shape[1:]])

    def append(self, layer: int, rows: Tensor, count: int | str) -> None:
        rows.graph.output(
            names.NEW_ROWS.format(*self.buffers(layer)), rows, [count, *self.shape[1:]]
        )

    def write_compact(self, graph: Graph, layers: Sequence[int], depth: int) -> None:
        sources = graph.input(names.SOURCES.format(self.scope), INT32, [depth])
        for layer in layers:
            self.append(layer, self.read(graph, layer)[0].take(sources), depth)
