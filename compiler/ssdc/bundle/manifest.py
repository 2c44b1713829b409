"""manifest.json, which is written last. docs/bundle.md describes the format."""

import json
import math
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ssdc.bundle.blueprint import Blueprint
from ssdc.bundle.program import Program
from ssdc_runtime.bundle import FORMAT, MANIFEST


def describe_bundle(blueprint: Blueprint, program: Program, fingerprint: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "built": {
            "ssdc": version("ssdc"),
            "fingerprint": fingerprint,
            "recipe": blueprint.recipe.model_dump(exclude_none=True),
        },
        "platform": blueprint.platform.name,
        "context": blueprint.context,
        "slots": blueprint.recipe.slots,
        "chunk": blueprint.chunk,
        "tree": asdict(blueprint.tree),
        "models": {
            role: {
                "name": part.name,
                "precision": part.precision,
                "parameters": sum(map(math.prod, part.model.tensor_shapes().values())),
                "vocabulary": part.outputs,
                "capacity": part.caches.capacity,
                "caches": [
                    name
                    for layer in range(part.model.dimensions.layers)
                    for name in part.caches.names(layer)
                ],
            }
            for role, part in blueprint.models.items()
        },
        **asdict(blueprint.text),
        "buffers": program.buffers,
        "graphs": program.graphs,
        "steps": program.steps,
    }


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Record the size of every file in the folder, so that a damaged copy is noticed."""
    files = {path.name: path.stat().st_size for path in sorted(folder.iterdir())}
    files.pop(MANIFEST, None)
    (folder / MANIFEST).write_text(json.dumps(manifest | {"files": files}, indent=1) + "\n")
