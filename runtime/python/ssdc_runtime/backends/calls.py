"""Running one of a bundle's graphs on a backend, with no loop in between."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime._core import Binding, Call, DType


def call_of(bundle: Path, manifest: Mapping[str, Any], name: str, sizes: Mapping[str, int]) -> Call:
    """The graph at one of its profiles."""
    graph = manifest["graphs"][name]

    def bindings(ports: Mapping[str, Any]) -> list[Binding]:
        return [
            Binding(
                tensor,
                port["buffer"],
                DType[manifest["buffers"][port["buffer"]]["dtype"]],
                [sizes.get(size, size) for size in port["shape"]],
            )
            for tensor, port in ports.items()
        ]

    return Call(
        name,
        bundle / graph["onnx"],
        bundle / graph["engine"] if "engine" in graph else "",
        graph["profiles"].index(sizes),
        bindings(graph["inputs"]),
        bindings(graph["outputs"]),
        own_kernels=graph.get("kernels", False),
    )
