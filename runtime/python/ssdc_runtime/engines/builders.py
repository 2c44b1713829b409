"""Giving every graph of a bundle its engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime.backends.cuda import Gpu
from ssdc_runtime.bundle import MANIFEST, BundleError, read_manifest
from ssdc_runtime.engines.tensorrt import EngineBuilder
from ssdc_runtime.errors import BuildError
from ssdc_runtime.placements import Placements
from ssdc_runtime.progress import Progress
from ssdc_runtime.store.cache import BuildCache, key_of
from ssdc_runtime.store.manifest import is_edited
from ssdc_runtime.textfile import read_json

ENGINE_SUFFIX = ".plan"
Builders = Mapping[str, EngineBuilder]  # by placement


def open_builders(placements: Placements, gpus: Mapping[int, Gpu]) -> Builders:
    """For the placements that have engines, unless those are built on GPUs that are not here."""
    builders = {}
    for name, place in placements.items():
        if place.platform.portable:
            builders[name] = EngineBuilder()
        elif place.platform.engines and gpus:
            builders[name] = EngineBuilder(place.platform.name, gpus[place.device])
    return builders


def is_current(bundle: Path, fingerprint: str, builders: Builders, *, afresh: bool) -> bool:
    """Whether the bundle has this fingerprint and these builders' engines, and is whole."""
    try:
        # The fingerprint comes first, so that a stale bundle's files are not read.
        document = read_json(bundle / MANIFEST)
        if document["built"]["fingerprint"] != fingerprint or is_edited(document):
            return False
    except (OSError, BuildError, KeyError, TypeError):
        return False
    try:
        return has_engines(read_manifest(bundle, afresh=afresh), builders)
    except BundleError:
        return False


def has_engines(manifest: Mapping[str, Any], builders: Builders) -> bool:
    return all(
        manifest["placements"].get(name, {}).get("engines") == builder.identity
        for name, builder in builders.items()
    )


def build_engines(
    builders: Builders, cache: BuildCache, manifest: dict[str, Any], progress: Progress
) -> None:
    """Add engines to the bundle, and to the manifest."""
    graphs = [(name, g) for name, g in manifest["graphs"].items() if g["placement"] in builders]
    for name, graph in progress.track(graphs, "Building engines"):
        builder = builders[graph["placement"]]
        manifest["placements"][graph["placement"]]["engines"] = builder.identity
        graph["engine"] = name + ENGINE_SUFFIX
        # By what the ONNX and its weights hold, whichever compiler wrote them.
        content = sorted(cache.pieces[graph["onnx"]].checksums.items())
        key = key_of(content, graph["profiles"], builder.identity)
        if not cache.reuse(graph["engine"], key):
            builder.build(cache.folder, graph, cache.folder / graph["engine"])
            cache.add(graph["engine"], key)
    for message in dict.fromkeys(m for builder in builders.values() for m in builder.messages):
        progress.note(f"TensorRT: {message}")
