"""manifest.json, which is written last. docs/bundle.md describes the format."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ssdc.bundle.blueprint import Blueprint
from ssdc.bundle.program import Program
from ssdc.bundle.workshop import Pieces
from ssdc.checkpoint.text import TextSettings
from ssdc.heads import Head, Medusa
from ssdc.models.family import Model
from ssdc_runtime.bundle import MANIFEST


def describe_bundle(
    blueprint: Blueprint, program: Program, text: TextSettings, fingerprint: str
) -> dict[str, Any]:
    # A runtime of format 1 has no kernels, and would expand their weights to run their definitions.
    needs_kernels = any("kernels" in graph for graph in program.graphs.values())
    return {
        "format": 2 if needs_kernels else 1,
        "built": {
            "ssdc": version("ssdc"),
            "fingerprint": fingerprint,
            "recipe": blueprint.recipe.model_dump(mode="json", exclude_none=True),
        },
        "platform": blueprint.platform.name,
        "context": blueprint.context,
        "slots": blueprint.recipe.slots,
        "chunk": blueprint.chunk,
        "tree": asdict(blueprint.tree),
        "models": {
            role: {
                "name": part.name,
                "source": part.source.name,
                "precision": part.precision,
                **_head(part.decoder.model),
                "parameters": part.decoder.model.parameters,
                "vocabulary": part.decoder.outputs,
                "capacity": part.decoder.caches.capacity,
                "caches": part.decoder.cache_names,
            }
            for role, part in blueprint.models.items()
        },
        **asdict(text),
        "placements": {name: _placement(blueprint, name) for name in blueprint.sites},
        "buffers": program.buffers,
        "graphs": program.graphs,
        "steps": program.steps,
    }


def _head(model: Model) -> dict[str, Any]:
    if not isinstance(model, Head):
        return {}
    levels = {"levels": model.levels} if isinstance(model, Medusa) else {}
    return {"kind": model.kind, "features": model.dimensions.hidden, **levels}


def _placement(blueprint: Blueprint, name: str) -> dict[str, Any]:
    platform = blueprint.sites[name].platform.name
    own = {"platform": platform} if platform != blueprint.platform.name else {}
    return {"device": blueprint.sites[name].device, **own}


def write_manifest(folder: Path, manifest: dict[str, Any], pieces: Pieces) -> None:
    """Record the size of every file, so that a damaged copy is noticed."""
    files = {name: size for piece in pieces.values() for name, size in piece["files"].items()}
    document = manifest | {"built": manifest["built"] | {"pieces": pieces}, "files": files}
    (folder / MANIFEST).write_text(json.dumps(document, indent=1) + "\n")
