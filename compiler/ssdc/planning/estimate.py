"""The sizes of a bundle that does not exist yet.

Weights and buffers are counted from sketches of the very graphs that a build writes. Activations
and the build's own memory are estimates; docs/deployment.md compares them with measurements.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ssdc.bundle.blueprint import Blueprint, ModelBlueprint
from ssdc.bundle.drawing import draw_program
from ssdc.bundle.program import Program, buffer_bytes
from ssdc.checkpoint.weights import absent_weights, stored_bytes
from ssdc.progress import Progress

_EXPORT_BYTES = 600 << 20  # the libraries, and a few blocks of rows
# Fitted to TensorRT-RTX 1.7 by benchmarks/scale.py.
_BUILDER_BYTES = 600 << 20
_BUILDER_FACTOR = 2.7  # times the weights of the largest engine
_SHAPE_BYTES = 3 << 20  # what each shape adds to an engine,
_LAYER_SHAPE_BYTES = 400 << 10  # and adds again for each layer
HOST = -1  # stands for the CPU among a bundle's GPUs
_LIVE_LOGITS = 6  # tensors of the logits' size that sampling holds at once


@dataclass(frozen=True)
class Memory:
    weights: int
    caches: int
    buffers: int  # all but the caches
    activations: int

    @property
    def scratch(self) -> int:
        return self.buffers + self.activations

    @property
    def total(self) -> int:
        return self.weights + self.caches + self.scratch


@dataclass(frozen=True)
class Plan:
    blueprint: Blueprint
    devices: Mapping[int, Memory]
    onnx_bytes: int
    engine_bytes: int
    download_bytes: int
    export_peak_bytes: int
    engine_peak_bytes: int

    @property
    def activation_bytes(self) -> int:
        return sum(memory.activations for memory in self.devices.values())

    def as_document(self) -> dict[str, Any]:
        memory = {
            part: sum(getattr(device, part) for device in self.devices.values())
            for part in ("weights", "caches", "scratch")
        }
        return {
            "platform": self.blueprint.platform.name,
            "context": self.blueprint.context,
            "models": {
                role: {
                    "name": part.name,
                    "precision": part.precision,
                    "kind": part.decoder.model.kind,
                    "parameters": part.decoder.model.parameters,
                    "groups": len(part.groups),
                }
                for role, part in self.blueprint.models.items()
            },
            "memory": memory,
            "device_bytes": sum(memory.values()),
            "devices": {device_name(device): part.total for device, part in self.devices.items()},
            "disk_bytes": self.onnx_bytes + self.engine_bytes,
            "download_bytes": self.download_bytes,
            "host_peak_bytes": max(self.export_peak_bytes, self.engine_peak_bytes),
            "export_peak_bytes": self.export_peak_bytes,
        }


def estimate(blueprint: Blueprint) -> Plan:
    weights = {
        role: absent_weights(part.source, part.decoder.model.tensor_shapes())
        for role, part in blueprint.models.items()
    }
    program = draw_program(blueprint, weights, Progress())
    sizes = {name: s.graph_bytes + s.weight_bytes for name, s in program.sketches.items()}
    engines = [name for name in program.graphs if _has_engine(blueprint, program, name)]
    return Plan(
        blueprint=blueprint,
        devices={
            device: _memory(blueprint, program, device)
            for device in sorted({_device(blueprint, name) for name in blueprint.sites})
        },
        onnx_bytes=sum(sizes.values()),
        engine_bytes=sum(_loaded_bytes(blueprint, program, name) for name in engines),
        download_bytes=sum(
            part.source.download_bytes(sum(map(stored_bytes, weights[role].values())))
            for role, part in blueprint.models.items()
        ),
        export_peak_bytes=_EXPORT_BYTES,
        engine_peak_bytes=builder_peak(max(sizes[name] for name in engines)) if engines else 0,
    )


def device_name(device: int) -> str:
    return "cpu" if device == HOST else str(device)


def builder_peak(graph_bytes: int) -> int:
    """The memory that TensorRT takes to build an engine from a graph of this size."""
    return int(_BUILDER_BYTES + _BUILDER_FACTOR * graph_bytes)


def _loaded_bytes(blueprint: Blueprint, program: Program, name: str) -> int:
    """The size of a graph's engine, or of the graph itself where there are no engines."""
    sketch, graph = program.sketches[name], program.graphs[name]
    size = sketch.graph_bytes + sketch.weight_bytes
    if not _has_engine(blueprint, program, name):
        return size
    layers = {tuple(tensor.split(".")[:3]) for tensor in graph["inputs"] if ".cache." in tensor}
    return size + len(graph["profiles"]) * (_SHAPE_BYTES + _LAYER_SHAPE_BYTES * len(layers))


def _device(blueprint: Blueprint, placement: str) -> int:
    if blueprint.sites[placement].platform.gpu:
        return blueprint.sites[placement].device
    return HOST if any(site.platform.gpu for site in blueprint.sites.values()) else 0


def _has_engine(blueprint: Blueprint, program: Program, graph: str) -> bool:
    return blueprint.sites[program.graphs[graph]["placement"]].platform.engines


def _memory(blueprint: Blueprint, program: Program, device: int) -> Memory:
    here = {name for name in blueprint.sites if _device(blueprint, name) == device}
    caches = {name for part in blueprint.models.values() for name in part.decoder.cache_names}
    buffers = {
        name: buffer_bytes(buffer)
        for name, buffer in program.buffers.items()
        if buffer["placement"] in here
    }
    cache_bytes = sum(size for name, size in buffers.items() if name in caches)
    # The graphs on a device take turns with one block of activation memory.
    activations = max(
        _activation_bytes(blueprint, part)
        for part in blueprint.models.values()
        if any(group.placement in here for group in part.groups)
    )
    return Memory(
        weights=sum(
            _loaded_bytes(blueprint, program, name)
            for name, graph in program.graphs.items()
            if graph["placement"] in here
        ),
        caches=cache_bytes,
        buffers=sum(buffers.values()) - cache_bytes,
        activations=activations,
    )


def _activation_bytes(blueprint: Blueprint, part: ModelBlueprint) -> int:
    """The larger of a GPU's unfused attention over its cache, and sampling for the widest tree."""
    decoder, rows = part.decoder, blueprint.tree.nodes + 1
    scores = decoder.model.dimensions.heads * max(blueprint.chunk, rows) * decoder.caches.capacity
    return 4 * max(2 * scores * part.platform.gpu, _LIVE_LOGITS * rows * decoder.outputs)
