"""manifest.json, which is written last. docs/bundle.md describes the format."""

import json
import warnings
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ssdc.bundle.cache import Pieces, describe_pieces, key_of
from ssdc.bundle.program import Program
from ssdc.bundle.specification import Specification
from ssdc.checkpoint.text import TextSettings
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import DEFAULT_KIND, Network
from ssdc.textfile import read_json
from ssdc_runtime.bundle import MANIFEST


def describe_bundle(
    spec: Specification, program: Program, text: TextSettings, fingerprint: str
) -> dict[str, Any]:
    # A runtime of format 1 has no kernels, and would expand their weights to run their definitions.
    # Nor can it bind a cache twice.
    is_newer = any(
        "kernels" in graph
        or len({p["buffer"] for p in graph["inputs"].values()}) < len(graph["inputs"])
        for graph in program.graphs.values()
    )
    return {
        "format": 2 if is_newer else 1,
        "built": {
            "ssdc": version("ssdc"),
            "fingerprint": fingerprint,
            "recipe": spec.recipe.model_dump(mode="json", exclude_none=True),
        },
        "platform": spec.layout.platform.name,
        "context": spec.layout.context,
        "slots": spec.recipe.slots,
        "chunk": spec.layout.chunk,
        "tree": asdict(spec.layout.tree),
        "models": {role: _model(spec, *pair) for role, pair in spec.models.items()},
        **asdict(text),
        "placements": {name: _placement(spec, name) for name in spec.placements},
        "buffers": program.buffers,
        "graphs": program.graphs,
        "steps": program.steps,
    }


def _model(spec: Specification, model: Network, layout: Layout) -> dict[str, Any]:
    entries = {
        "name": spec.recipe.models[layout.role].model,
        "source": model.source.name,
        "precision": layout.precision,
        "kind": None if model.kind == DEFAULT_KIND else model.kind,
        "attention": layout.attention if model.has_caches else None,
        "features": model.features,
        "levels": model.levels,
        "parameters": model.parameters,
        "vocabulary": layout.outputs,
        "capacity": layout.capacity,
        "caches": model.cache_names(layout),
    }
    return {key: value for key, value in entries.items() if value is not None}


def _placement(spec: Specification, name: str) -> dict[str, Any]:
    platform = spec.placements[name].platform.name
    own = {"platform": platform} if platform != spec.layout.platform.name else {}
    return {"device": spec.placements[name].device, **own}


def write_manifest(
    folder: Path, manifest: dict[str, Any], pieces: Pieces, *, with_checksums: bool = True
) -> None:
    """Record the size and checksum of every file, so that a damaged copy is noticed."""
    described, checksums = describe_pieces(pieces)
    files = {name: size for piece in pieces.values() for name, size in piece.files.items()}
    document: dict[str, Any] = manifest | {
        "built": manifest["built"] | {"pieces": described},
        "files": files,
    }
    if with_checksums:
        document["checksums"] = checksums
    else:  # an export that is being finished has its own
        document.pop("checksums", None)
    document["built"]["digest"] = _digest(json.loads(json.dumps(document)))
    (folder / MANIFEST).write_text(json.dumps(document, indent=1) + "\n")


def is_edited(document: dict[str, Any]) -> bool:
    """Whether the manifest has changed since a build wrote it. A released one cannot tell."""
    return document["built"].get("digest") not in (None, _digest(document))


def warn_if_edited(folder: Path) -> None:
    if is_edited(read_json(folder / MANIFEST)):
        warnings.warn(
            f"{folder / MANIFEST} was edited or damaged after its build; unless you meant that, "
            "copy it again or build the bundle from its recipe",
            stacklevel=1,
        )


def _digest(document: dict[str, Any]) -> str:
    rest = document | {"built": document["built"] | {"digest": None}}
    return key_of(json.dumps(rest, sort_keys=True))
