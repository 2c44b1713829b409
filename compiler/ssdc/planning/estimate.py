"""The sizes of a bundle that does not exist yet.

Weights and buffers are counted from sketches of the very graphs that a build writes. Activations
and the build's own memory are estimates; docs/performance.md compares them with measurements.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ssdc.bundle.assembly import assemble
from ssdc.bundle.program import Program
from ssdc.bundle.specification import Specification
from ssdc.calibration.forms import form_of
from ssdc.calibration.job import needs_of
from ssdc.calibration.needs import Needs, as_if_calibrated
from ssdc.checkpoint.weights import absent_weights, stored_bytes
from ssdc.decoder.layout import Layout
from ssdc.lowering.caches import CACHE, is_cache
from ssdc.planning.arenas import LIVE_LOGITS, arena_bytes
from ssdc.progress import Progress
from ssdc_runtime.bundle import buffer_bytes
from ssdc_runtime.engines.room import builder_peak

EXPORT_BYTES = 600 << 20  # the libraries, and a few blocks of rows
_SHAPE_BYTES = 3 << 20  # what each shape adds to an engine,
_LAYER_SHAPE_BYTES = 400 << 10  # and adds again for each layer
HOST = -1  # stands for the CPU among a bundle's GPUs


@dataclass(frozen=True)
class Memory:
    weights: int
    caches: int
    scratch: int  # the other buffers, and the activations
    activations: int

    @property
    def total(self) -> int:
        return self.weights + self.caches + self.scratch


@dataclass(frozen=True)
class Plan:
    spec: Specification
    devices: Mapping[int, Memory]
    onnx_bytes: int
    engine_bytes: int
    download_bytes: int
    engine_peak_bytes: int
    calibrations: Mapping[str, Needs]  # by role

    @property
    def export_peak_bytes(self) -> int:
        return max([EXPORT_BYTES, *(needs.peak_bytes for needs in self.calibrations.values())])

    def as_document(self) -> dict[str, Any]:
        memory = {
            part: sum(getattr(device, part) for device in self.devices.values())
            for part in ("weights", "caches", "scratch")
        }
        return {
            "platform": self.spec.layout.platform.name,
            "context": self.spec.layout.context,
            "models": {
                role: {
                    "name": self.spec.recipe.models[role].model,
                    "precision": layout.precision,
                    "cache": layout.cache,
                    "kind": model.kind,
                    "parameters": model.parameters,
                    "active_parameters": model.active_parameters,
                    "groups": sum(stage.step == role for stage in model.stages(layout, Progress())),
                }
                for role, (model, layout) in self.spec.models.items()
            },
            "memory": memory,
            "device_bytes": sum(memory.values()),
            "devices": {device_name(device): part.total for device, part in self.devices.items()},
            "disk_bytes": self.onnx_bytes + self.engine_bytes,
            "download_bytes": self.download_bytes,
            "host_peak_bytes": max(self.export_peak_bytes, self.engine_peak_bytes),
            "export_peak_bytes": self.export_peak_bytes,
            "calibration": {role: asdict(needs) for role, needs in self.calibrations.items()},
        }


def estimate(spec: Specification) -> Plan:
    models = {role: model for role, (model, _) in spec.models.items()}
    weights = {role: absent_weights(m.source, m.tensor_shapes()) for role, m in models.items()}
    calibrated = [role for role, section in spec.recipe.models.items() if section.is_calibrated]
    for role in calibrated:
        weights[role] = as_if_calibrated(weights[role], form_of(spec.models[role][1].format))
    program = assemble(spec, weights, Progress())
    sizes = {name: sketch.size for name, sketch in program.sketches.items()}
    engines = {
        name: sizes[name] + _profile_bytes(graph)
        for name, graph in program.graphs.items()
        if spec.placements[graph["placement"]].platform.engines
    }
    devices = sorted({_device(spec, name) for name in spec.placements})
    has_experts = any(layout.experts for _, layout in spec.models.values())
    return Plan(
        spec=spec,
        devices={device: _memory(spec, program, sizes | engines, device) for device in devices},
        onnx_bytes=sum(sizes.values()),
        engine_bytes=sum(engines.values()),
        download_bytes=sum(
            model.source.download_bytes(sum(map(stored_bytes, weights[role].values())))
            for role, model in models.items()
        ),
        engine_peak_bytes=builder_peak(max(engines.values()), has_experts) if engines else 0,
        calibrations={role: needs_of(spec, role) for role in calibrated},
    )


def device_name(device: int) -> str:
    return "cpu" if device == HOST else str(device)


def _profile_bytes(graph: Mapping[str, Any]) -> int:
    """What a graph's shapes add to its engine."""
    layers = {tuple(tensor.split(".")[:3]) for tensor in graph["inputs"] if CACHE in tensor}
    return len(graph["profiles"]) * (_SHAPE_BYTES + _LAYER_SHAPE_BYTES * len(layers))


def _device(spec: Specification, placement: str) -> int:
    if spec.placements[placement].platform.gpu:
        return spec.placements[placement].device
    return HOST if any(place.platform.gpu for place in spec.placements.values()) else 0


def _memory(spec: Specification, program: Program, sizes: Mapping[str, int], device: int) -> Memory:
    """`sizes` has each graph's engine, or the graph itself where there are no engines."""
    here = {name for name in spec.placements if _device(spec, name) == device}
    graphs = [name for name, graph in program.graphs.items() if graph["placement"] in here]
    buffers = {n: buffer_bytes(b) for n, b in program.buffers.items() if b["placement"] in here}
    layouts = [layout for _, layout in spec.models.values() if here & {*layout.placements}]
    # The graphs take turns with one block.
    activations = max(*map(_activation_bytes, layouts), *map(_expert_bytes, layouts))
    caches = sum(size for name, size in buffers.items() if is_cache(name))
    for name in graphs:
        platform = spec.placements[program.graphs[name]["placement"]].platform
        if platform.gpu and not platform.engines:
            activations += arena_bytes(spec, name, program.graphs[name])
    scratch = sum(buffers.values()) - caches + activations
    return Memory(sum(sizes[name] for name in graphs), caches, scratch, activations)


def _activation_bytes(layout: Layout) -> int:
    """The larger of a GPU's unfused attention over its cache, and sampling for the widest tree."""
    rows = layout.tree.nodes + 1
    scores = layout.dimensions.heads * max(layout.chunk, rows) * layout.capacity
    attention = layout.caches[0].score_bytes * scores * layout.platform.gpu
    return max(attention, 4 * LIVE_LOGITS * rows * layout.outputs)


def _expert_bytes(layout: Layout) -> int:
    """In the widest pass. On a GPU, each of its tokens goes through every expert."""
    if not (mixture := layout.mixture):
        return 0
    tokens = max(layout.chunk, layout.slots * layout.tree.rows(layout.role))
    if layout.platform.gpu:  # gates, values, and their product, which int8 needs twice
        return 2 * tokens * mixture.experts * 5 * mixture.size
    return 4 * tokens * mixture.chosen * (3 * mixture.size + layout.dimensions.hidden)
