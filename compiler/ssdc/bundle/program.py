"""The manifest's buffers, graphs and steps, collected from sketches of the graphs."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx_ir import DataType

from ssdc.graphs.builder import OPSET, Graph, Port

_DTYPE_NAMES = {
    DataType.FLOAT: "fp32",
    DataType.FLOAT16: "fp16",
    DataType.BFLOAT16: "bf16",
    DataType.INT32: "int32",
    DataType.INT8: "int8",
}


@dataclass(frozen=True)
class Sketch:
    """A graph that has been measured, and can be written."""

    name: str
    opset: int
    write: Callable[[Graph], None]
    digest: str  # of all but the values of its weights
    size: int  # in bytes, with its weights

    def save(self, folder: Path) -> list[str]:
        """Write the graph, and return the names of its files."""
        graph = Graph(self.name, folder, self.opset)
        self.write(graph)
        return [graph.save().name, *([f"{self.name}.data"] if graph.weight_bytes else [])]


class Program:
    def __init__(self) -> None:
        self.sketches: dict[str, Sketch] = {}
        self._ports: dict[str, list[Port]] = {}
        self.buffers: dict[str, dict[str, Any]] = {}
        self.graphs: dict[str, dict[str, Any]] = {}
        self.steps: list[dict[str, Any]] = []

    def add_graph(
        self, name: str, placement: str, write: Callable[[Graph], None], opset: int = OPSET
    ) -> None:
        graph = Graph(name, None, opset)
        write(graph)
        content = graph.serialise()
        digest = hashlib.sha256(content).hexdigest()
        self.sketches[name] = Sketch(name, opset, write, digest, len(content) + graph.weight_bytes)
        self._ports[name] = [*graph.inputs.values(), *graph.unread, *graph.outputs.values()]
        self.graphs[name] = {
            "placement": placement,
            "onnx": f"{name}.onnx",
            "inputs": _describe(graph.inputs),
            "outputs": _describe(graph.outputs),
            "profiles": [],
            **({"kernels": True} if graph.functions else {}),
        }

    def add_steps(self, name: str, graphs: Sequence[str], shapes: Iterable[dict[str, int]]) -> None:
        """A step that runs `graphs` in order, at each shape. Buffers grow to fit."""
        for sizes in shapes:
            self.steps.append({"name": name, "sizes": sizes, "graphs": list(graphs)})
            for graph in graphs:
                if sizes not in self.graphs[graph]["profiles"]:
                    self.graphs[graph]["profiles"].append(sizes)
                for port in self._ports[graph]:
                    self._fit(port, sizes, self.graphs[graph]["placement"])

    def add_buffer(self, name: str, placement: str, dtype: str, shape: list[int]) -> None:
        """One that the loop uses, whether or not a graph does."""
        self.buffers.setdefault(name, {"placement": placement, "dtype": dtype, "shape": shape})

    def _fit(self, port: Port, sizes: Mapping[str, int], placement: str) -> None:
        shape = [sizes[size] if isinstance(size, str) else size for size in port.shape]
        self.add_buffer(port.buffer, placement, _DTYPE_NAMES[port.dtype], shape)
        buffer = self.buffers[port.buffer]
        buffer["shape"] = max(buffer["shape"], shape, key=lambda s: (math.prod(s), len(s)))


def _describe(ports: Mapping[str, Port]) -> dict[str, Any]:
    return {name: {"buffer": port.buffer, "shape": port.shape} for name, port in ports.items()}
