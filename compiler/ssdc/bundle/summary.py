"""What a finished bundle holds, and what it takes to run."""

from pathlib import Path
from typing import Any

from ssdc.decoder.network import DEFAULT_KIND
from ssdc.lowering.caches import is_cache
from ssdc_runtime.bundle import MANIFEST, BundleError, buffer_bytes, onnx_bytes, read_manifest

_COPIED = ("format", "platform", "context", "slots", "tree", "placements")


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
            "onnx_bytes": onnx_bytes(manifest, name),
            "engine_bytes": files.get(graph.get("engine")),
        }
        for name, graph in manifest["graphs"].items()
    }
    buffers = {name: buffer_bytes(buffer) for name, buffer in manifest["buffers"].items()}
    caches = sum(size for name, size in buffers.items() if is_cache(name))
    memory = {
        "weights": sum(graph["engine_bytes"] or graph["onnx_bytes"] for graph in graphs.values()),
        "caches": caches,
        "scratch": sum(buffers.values()) - caches + manifest["built"]["activation_bytes"],
    }
    return {
        "bundle": str(bundle),
        **{key: manifest[key] for key in _COPIED},
        "models": {
            role: {key: model[key] for key in ("name", "precision", "parameters", "vocabulary")}
            | {"kind": model.get("kind", DEFAULT_KIND), "cache": model.get("cache")}
            | {key: model[key] for key in ("weight",) if key in model}
            for role, model in manifest["models"].items()
        },
        "graphs": graphs,
        "disk_bytes": sum(files.values()) + (bundle / MANIFEST).stat().st_size,
        "memory": memory,
        "device_bytes": sum(memory.values()),
    }
