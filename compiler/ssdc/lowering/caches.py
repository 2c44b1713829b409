"""The static key and value caches of one model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.graphs.builder import INT32, INT64, Graph, Shape, Tensor
from ssdc.kernels.products import LARGEST_TURN
from ssdc.models.family import Dimensions
from ssdc_runtime import names

CACHE = ".cache."  # in a buffer's name, between the scope and the layer
INT8 = "int8"  # the recipe's `cache`
Kind = TypeVar("Kind", bound="Caches")


def is_cache(buffer: str) -> bool:
    """Whether it holds keys, values or a recurrent state from one pass to the next."""
    return CACHE in buffer and not buffer.endswith(names.NEW_ROWS.format(""))


@dataclass(frozen=True)
class Near:
    """The caches that hold only the latest rows. docs/bundle.md defines the sizes."""

    layers: tuple[int, ...]
    capacity: int
    limit: int
    kept: int
    reach: int


@dataclass(frozen=True)
class Caches:
    """Its sizes are those of a model's usual layer, and `of` gives a particular layer's."""

    kinds: ClassVar[tuple[str, ...]] = ("key", "value")  # a layer's buffers
    score_bytes: ClassVar[int] = 8  # of a GPU's activations, for each score of a pass

    scope: str  # the role for the first slot, and names.LATER_SLOT for the others
    dimensions: Dimensions
    dtype: DataType
    capacity: int  # rows: the context, and scratch for the most that one round writes
    span: str = "width"  # the size that counts the tokens which a pass writes
    near: Near | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, self.dimensions.kv_heads, self.capacity, self.dimensions.head_dim)

    def of(self: Kind, layer: int) -> Kind:
        own = self.dimensions.attention(layer)
        size = replace(self.dimensions, kv_heads=own.kv_heads, head_dim=own.head_dim)
        capacity = self.near.capacity if self.near and self.is_near(layer) else self.capacity
        return replace(self, dimensions=size, capacity=capacity)

    def owner(self, layer: int) -> int:
        shared = self.dimensions.attention(layer).shares
        return layer if shared is None else shared

    def is_near(self, layer: int) -> bool:
        return bool(self.near and self.owner(layer) in self.near.layers)

    def buffers(self, layer: int) -> list[str]:
        return [f"{self.scope}{CACHE}{self.owner(layer)}.{kind}" for kind in self.kinds]

    def ports(self, layer: int, shape: Shape) -> list[tuple[str, DataType, Shape]]:
        """The name, type and shape of each of a layer's buffers, if its keys have this shape."""
        return [(name, self.dtype, shape) for name in self.buffers(layer)]

    def stored(self, keys: NDArray[Any], values: NDArray[Any]) -> list[NDArray[Any]]:
        """For a trial on a GPU: what each buffer holds for these [rows, heads, size]."""
        return [keys, values]

    def read(self, graph: Graph, layer: int) -> list[Tensor]:
        """Declare a layer's keys and values as inputs."""
        return [graph.input(*port) for port in self.ports(layer, self.of(layer).shape)]

    def read_base(self, graph: Graph) -> Tensor:
        return graph.input(names.BASE.format(self.scope), INT32, [1])

    def update(self, layer: int, updated: Sequence[Tensor]) -> None:
        """Declare them as outputs too. They share the inputs' buffers, so nothing is copied."""
        ports = self.ports(layer, self.of(layer).shape)
        for (name, _, shape), tensor in zip(ports, updated, strict=True):
            tensor.graph.output(name, tensor, shape)

    def write_compact(self, graph: Graph, layers: Sequence[int], depth: int) -> None:
        """A `compact` graph: copy the rows `sources` to the run that begins at `destination`."""
        sources = graph.input(names.SOURCES.format(self.scope), INT32, [depth])
        destination = graph.input(names.DESTINATION.format(self.scope), INT32, [1])
        if whole := [layer for layer in layers if not self.is_near(layer)]:
            self._move(whole, sources, destination, depth)
        if near := [*filter(self.is_near, layers)]:
            base = self.read_base(graph)
            self._move(near, sources - base, destination - base, depth)
        graph.prune()

    def write_slide(self, graph: Graph, layers: Sequence[int]) -> None:
        """Copy the rows that near caches keep, from `shift` on, to their start."""
        assert self.near
        shift = graph.input(names.SHIFT.format(self.scope), INT32, [1])
        sources = graph.constant(range(self.near.kept), INT32) + shift
        self._move(layers, sources, graph.constant([0], INT32), self.near.kept)
        graph.prune()

    def _move(self, layers: Sequence[int], sources: Tensor, start: Tensor, count: int) -> None:
        start = start.cast(INT64)
        for layer in layers:
            moved = [
                cache.apply("TensorScatter", cache.take(sources, axis=2), start, axis=2)
                for cache in self.read(start.graph, layer)
            ]
            self.update(layer, moved)


class Int8Caches(Caches):
    """A head's row is turned by a Hadamard matrix, which spreads its outliers, and then rounded.

    Each row has a step of 16 bits, by which its levels are multiplied.
    """

    kinds = ("key", "value", "key_step", "value_step")

    @property
    def turn(self) -> int:
        """How many features are turned together."""
        return math.gcd(self.dimensions.head_dim, LARGEST_TURN)

    def ports(self, layer: int, shape: Shape) -> list[tuple[str, DataType, Shape]]:
        step = self.dtype if self.dtype.bitwidth == 16 else DataType.BFLOAT16
        forms = [(DataType.INT8, shape)] * 2 + [(step, (*shape[:-1], 1))] * 2
        return [(name, *form) for name, form in zip(self.buffers(layer), forms, strict=True)]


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
        shape = (self.capacity if self.is_near(layer) else "window", *self._row)
        return [graph.input(*port, "window") for port in self.ports(layer, shape)]

    def score(self, queries: Tensor, windows: Sequence[Tensor]) -> Tensor:
        """[heads, rows, size] to its products with the keys, [heads, rows, window]."""
        return queries.apply("MatMul", windows[0].transpose(1, 2, 0))

    def mix(self, shares: Tensor, windows: Sequence[Tensor]) -> Tensor:
        """[heads, rows, window], in fp32, to those shares of the values."""
        return shares.cast(self.dtype).apply("MatMul", windows[1].transpose(1, 0, 2))

    def read_written(self, graph: Graph, layer: int) -> list[Tensor]:
        """The rows of an earlier graph of this pass, if they are not in the windows yet."""
        return []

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

    def read_written(self, graph: Graph, layer: int) -> list[Tensor]:
        ports = self.ports(layer, [self.span, *self._row])
        return [
            graph.input(names.NEW_ROWS.format(name), dtype, shape) for name, dtype, shape in ports
        ]

    def _move(self, layers: Sequence[int], sources: Tensor, start: Tensor, count: int) -> None:
        for layer in layers:
            moved = [cache.take(sources) for cache in self.read(sources.graph, layer)]
            self.of(layer)._append(layer, moved, count)

    def _append(self, layer: int, rows: Sequence[Tensor], count: int | str) -> None:
        for (name, _, shape), new in zip(self.ports(layer, [count, *self._row]), rows, strict=True):
            new.graph.output(names.NEW_ROWS.format(name), new, shape)
