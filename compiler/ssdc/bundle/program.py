"""The manifest's buffers, graphs and steps, collected as the graphs are written."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx_ir import DataType

from ssdc.graphs.builder import Graph, Port

_DTYPE_NAMES = {
    DataType.FLOAT: "fp32",
    DataType.FLOAT16: "fp16",
    DataType.BFLOAT16: "bf16",
    DataType.INT32: "int32",
}


class Program:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._ports: dict[str, list[Port]] = {}
        self.buffers: dict[str, dict[str, Any]] = {}
        self.graphs: dict[str, dict[str, Any]] = {}
        self.steps: list[dict[str, Any]] = []

    def add_graph(self, name: str, placement: str, write: Callable[[Graph], None]) -> None:
        graph = Graph(name, self._folder)
        write(graph)
        self._ports[name] = [*graph.inputs.values(), *graph.outputs.values()]
        self.graphs[name] = {
            "placement": placement,
            "onnx": graph.save().name,
            "inputs": _describe(graph.inputs),
            "outputs": _describe(graph.outputs),
            "profiles": [],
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

    def _fit(self, port: Port, sizes: Mapping[str, int], placement: str) -> None:
        shape = [sizes[size] if isinstance(size, str) else size for size in port.shape]
        buffer = self.buffers.setdefault(
            port.buffer, {"placement": placement, "dtype": _DTYPE_NAMES[port.dtype], "shape": shape}
        )
        buffer["shape"] = max(buffer["shape"], shape, key=math.prod)


def _describe(ports: Mapping[str, Port]) -> dict[str, Any]:
    return {name: {"buffer": port.buffer, "shape": port.shape} for name, port in ports.items()}
