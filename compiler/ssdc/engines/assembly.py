"""Giving every graph of a bundle its engine."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ssdc.bundle.workshop import Workshop, key_of
from ssdc.engines.tensorrt import EngineBuilder
from ssdc.progress import Progress
from ssdc.sites import Sites
from ssdc_runtime.backends.cuda import Gpu

Builders = Mapping[str, EngineBuilder]  # by placement


def open_builders(sites: Sites, gpus: Mapping[int, Gpu]) -> Builders:
    """For the placements that have engines, unless those are built on GPUs that are not here."""
    builders = {}
    for name, site in sites.items():
        if site.platform.name == "rtx":
            builders[name] = EngineBuilder()
        elif site.platform.engines and gpus:
            builders[name] = EngineBuilder(site.platform.name, gpus[site.device])
    return builders


def engines_are_current(manifest: Mapping[str, Any], builders: Builders) -> bool:
    return all(
        manifest["placements"].get(name, {}).get("engines") == builder.identity
        for name, builder in builders.items()
    )


def build_engines(
    builders: Builders, workshop: Workshop, manifest: dict[str, Any], progress: Progress
) -> None:
    """Add engines to the workshop, and to the manifest."""
    graphs = [(name, g) for name, g in manifest["graphs"].items() if g["placement"] in builders]
    for name, graph in progress.track(graphs, "Building engines"):
        placement, builder = (
            manifest["placements"][graph["placement"]],
            builders[graph["placement"]],
        )
        placement["engines"], graph["engine"] = builder.identity, f"{name}.plan"
        key = key_of(workshop.pieces[graph["onnx"]]["key"], graph["profiles"], builder.identity)
        workshop.make(graph["engine"], key, partial(_write_engine, builder, graph))
    for message in dict.fromkeys(m for builder in builders.values() for m in builder.messages):
        progress.note(f"TensorRT: {message}")


def _write_engine(builder: EngineBuilder, graph: Mapping[str, Any], folder: Path) -> list[str]:
    builder.build(folder, graph, folder / graph["engine"])
    return [graph["engine"]]
