"""The kernels that TensorRT-RTX chooses for a graph, read from its log. This needs no GPU."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorrt_rtx as trt

from ssdc_runtime.backends.tensorrt_library import log_of
from ssdc_runtime.engines.tensorrt import EngineBuilder

_KERNEL = re.compile(
    r"Name: (\S+), LayerType: (\w+), Inputs: (.*?)Constants: .*?Outputs: (.*)Tactic"
)
_TENSOR = re.compile(r"Dimensions: \[([^\]]*)\].*?Datatype: (\w+)")
_BYTES = {"Int64": 8, "Float": 4, "Int32": 4, "Half": 2, "BFloat16": 2, "Int4": 0.5}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> float:
        return math.prod(self.shape) * _BYTES.get(self.dtype, 1)


@dataclass(frozen=True)
class Kernel:
    """Its weights are not among its inputs."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]


def list_kernels(
    builder: EngineBuilder, bundle: Path, graph: Mapping[str, Any], sizes: Mapping[str, int]
) -> list[Kernel]:
    """Of a manifest's graph at one shape."""
    log = log_of(trt)
    network, _parser = builder.parse(bundle / graph["onnx"])
    config = builder.configure({**graph, "profiles": [sizes]})
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    log.is_verbose = True
    try:
        builder.serialise(network, config, graph["onnx"])
    finally:
        log.is_verbose = False
    found = (_KERNEL.match(line) for message in builder.messages for line in message.splitlines())
    kernels = [
        Kernel(match[1], _tensors(match[3]), _tensors(match[4]))
        for match in found
        if match and match[2] not in ("signal", "wait")
    ]
    builder.messages.clear()
    return kernels


def _tensors(text: str) -> list[Tensor]:
    return [
        Tensor(tuple(map(int, re.findall(r"\d+", shape))), dtype)
        for shape, dtype in _TENSOR.findall(text)
    ]
