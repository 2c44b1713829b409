"""Driving a backend from a manifest, with no loop in between."""

import math

from ssdc_runtime._core import Binding, Call, DType
from ssdc_runtime.bundle import read_manifest


def allocate_buffers(backend, bundle):
    for name, buffer in read_manifest(bundle)["buffers"].items():
        backend.allocate(name, math.prod(buffer["shape"]) * int(buffer["dtype"][-2:]) // 8)


def calls_of(bundle, name):
    """The calls of a step, at its first shape."""
    manifest = read_manifest(bundle)
    step = next(step for step in manifest["steps"] if step["name"] == name)

    def bindings(ports):
        return [
            Binding(
                tensor,
                port["buffer"],
                DType[manifest["buffers"][port["buffer"]]["dtype"]],
                [step["sizes"].get(size, size) for size in port["shape"]],
            )
            for tensor, port in ports.items()
        ]

    graphs = {name: manifest["graphs"][name] for name in step["graphs"]}
    return [
        Call(
            name,
            bundle / graph["onnx"],
            bundle / graph["engine"] if "engine" in graph else "",
            graph["profiles"].index(step["sizes"]),
            bindings(graph["inputs"]),
            bindings(graph["outputs"]),
        )
        for name, graph in graphs.items()
    ]
