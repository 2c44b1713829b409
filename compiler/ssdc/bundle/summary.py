"""What a finished bundle holds, and what it takes to run."""

import math
from pathlib import Path
from typing import Any

from ssdc_runtime.bundle import MANIFEST, BundleError, read_manifest


def summarise(bundle: Path) -> dict[str, Any]:
    manifest = read_manifest(bundle)
    try:
        return _summarise(bundle, manifest)
    except (KeyError, TypeError) as error:  # in what the runtime does not read, and so check
        raise BundleError(f"{bundle / MANIFEST} has a missing or damaged entry: {error}") from error


def _summarise(bundle: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    files = manifest["files"]
    graphs = {
        name: {
            "placement": graph["placement"],
            "shapes": len(graph["profiles"]),
            "onnx_bytes": files[graph["onnx"]] + files.get(f"{name}.data", 0),
            "engine_bytes": files.get(graph.get("engine")),
        }
        for name, graph in manifest["graphs"].items()
    }
    buffers = {
        name: math.prod(buffer["shape"]) * (4 if buffer["dtype"].endswith("32") else 2)
        for name, buffer in manifest["buffers"].items()
    }
    caches = sum(buffers[name] for model in manifest["models"].values() for name in model["caches"])
    memory = {
        "weights": sum(graph["engine_bytes"] or graph["onnx_bytes"] for graph in graphs.values()),
        "caches": caches,
        "scratch": sum(buffers.values()) - caches,
    }
    return {
        "bundle": str(bundle),
        **{key: manifest[key] for key in ("format", "platform", "context", "slots", "tree")},
        "models": {
            role: {key: model[key] for key in ("name", "precision", "parameters", "vocabulary")}
            for role, model in manifest["models"].items()
        },
        "graphs": graphs,
        "disk_bytes": sum(files.values()) + (bundle / MANIFEST).stat().st_size,
        "memory": memory,
        "device_bytes": sum(memory.values()),
    }
