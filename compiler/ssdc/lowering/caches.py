"""The static key and value caches of one model."""

import math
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


class RowCaches(Caches):
    """A row holds one token for all heads, so that a window is the start of the buffer."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, 1, self.capacity, math.prod(self._row))

    @property
    def _row(self) -> tuple[int, int]:
        return self.dimensions.kv_heads, self.dimensions.head_dim

    def read_windows(self, graph: Graph, layer: int) -> list[Tensor]:
        """Keys and values as [window, heads, size]. The pass's own rows may be in them or not."""
        shape = ("window", *self._row)
        return [graph.input(name, self.dtype, shape, "window") for name in self.buffers(layer)]

    def write(self, layer: int, rows: Sequence[Tensor], start: Tensor) -> None:
        """Put [tokens, heads, size] of keys and of values in the rows from `start` on."""
        updated = [
            cache.apply(
                "TensorScatter", new.reshape(1, 1, -1, self.shape[3]), start.cast(INT64), axis=2
            )
            for cache, new in zip(self.read(start.graph, layer), rows, strict=True)
        ]
        self.update(layer, updated)


class AppendedCaches(RowCaches):
    """For graphs that cannot update an input. They output new rows, and the loop copies them in."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.capacity, *self._row)

    def write(self, layer: int, rows: Sequence[Tensor], start: Tensor) -> None:
        self._append(layer, rows, self.span)

    def write_compact(self, graph: Graph, layers: Sequence[int], depth: int) -> None:
        sources = graph.input(names.SOURCES.format(self.scope), INT32, [depth])
        for layer in layers:
            self._append(layer, [cache.take(sources) for cache in self.read(graph, layer)], depth)

    def _append(self, layer: int, rows: Sequence[Tensor], count: int | str) -> None:
        for name, new in zip(self.buffers(layer), rows, strict=True):
            new.graph.output(names.NEW_ROWS.format(name), new, [count, *self._row])
