"""Giving every graph of a bundle its engine."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ssdc.bundle.workshop import Workshop, key_of
from ssdc.engines.tensorrt import EngineBuilder
from ssdc.platforms import Platform
from ssdc.progress import Progress
from ssdc_runtime.backends.cuda import Gpu

Builders = Mapping[int, EngineBuilder]  # by device


def open_builders(platform: Platform, devices: set[int], gpus: Mapping[int, Gpu]) -> Builders:
    """None if the platform has no engines, or they must be built on GPUs that are not here."""
    if platform.name == "rtx":
        return dict.fromkeys(devices, EngineBuilder())
    return {
        device: EngineBuilder(platform.name, gpu)
        for device, gpu in gpus.items()
        if platform.engines
    }


def engines_are_current(manifest: Mapping[str, Any], builders: Builders) -> bool:
    return not builders or all(
        placement.get("engines") == builders[placement["device"]].identity
        for placement in manifest["placements"].values()
    )


def build_engines(
    builders: Builders, workshop: Workshop, manifest: dict[str, Any], progress: Progress
) -> None:
    """Add engines to the workshop, and to the manifest."""
    for name, graph in progress.track(list(manifest["graphs"].items()), "Building engines"):
        placement = manifest["placements"][graph["placement"]]
        builder = builders[placement["device"]]
        placement["engines"], graph["engine"] = builder.identity, f"{name}.plan"
        key = key_of(workshop.pieces[graph["onnx"]]["key"], graph["profiles"], builder.identity)
        workshop.make(graph["engine"], key, partial(_write_engine, builder, graph))
    for message in dict.fromkeys(m for builder in builders.values() for m in builder.messages):
        progress.note(f"TensorRT: {message}")


def _write_engine(builder: EngineBuilder, graph: Mapping[str, Any], folder: Path) -> list[str]:
    builder.build(folder, graph, folder / graph["engine"])
    return [graph["engine"]]
