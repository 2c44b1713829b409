"""The static key and value caches of one model."""

from dataclasses import dataclass

from onnx_ir import DataType

from ssdc.graphs.builder import Graph, Tensor
from ssdc.models.family import Dimensions


@dataclass(frozen=True)
class Caches:
    role: str  # "target" or "draft"
    dimensions: Dimensions
    dtype: DataType
    capacity: int  # rows: the context, and scratch for the most that one pass writes

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, self.dimensions.kv_heads, self.capacity, self.dimensions.head_dim)

    def names(self, layer: int) -> list[str]:
        return [f"{self.role}.cache.{layer}.{kind}" for kind in ("key", "value")]

    def read(self, graph: Graph, layer: int) -> list[Tensor]:
        """Declare a layer's keys and values as inputs."""
        return [graph.input(name, self.dtype, self.shape) for name in self.names(layer)]

    def update(self, layer: int, updated: list[Tensor]) -> None:
        """Declare them as outputs too. They share the inputs' buffers, so nothing is copied."""
        for name, tensor in zip(self.names(layer), updated, strict=True):
            tensor.graph.output(name, tensor, self.shape)
