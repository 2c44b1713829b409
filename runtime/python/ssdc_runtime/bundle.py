"""Opening a bundle's manifest. The C++ core is the one judge of whether it is sound."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime._core import FORMAT, BundleError, check_bundle, checksum

__all__ = [
    "FORMAT",
    "MANIFEST",
    "TOKENIZER",
    "UNSCORED",
    "BundleError",
    "buffer_bytes",
    "checksum",
    "onnx_bytes",
    "platform_of",
    "probe_file",
    "read_manifest",
]

MANIFEST = "manifest.json"
TOKENIZER = "tokenizer.json"
UNSCORED = -1e4  # the saved logit of a token outside a drafter's vocabulary, which is not compared

_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "int32": 4, "int8": 1}
# What Python reads and the core does not.
_OTHER_KEYS = {
    "platform": str,
    "built": dict,
    "placements": dict,
    "special_tokens": dict,
    "chat_template": str | None,
}


def platform_of(manifest: Mapping[str, Any], placement: str) -> str:
    return str(manifest["placements"][placement].get("platform") or manifest["platform"])


def read_manifest(bundle: Path, *, afresh: bool = False) -> dict[str, Any]:
    """Raises BundleError unless the manifest is valid and every file is present and whole.

    Files that have passed before, and are untouched, are read again only with `afresh`.
    """
    check_bundle(bundle, afresh)
    manifest: dict[str, Any] = json.loads((bundle / MANIFEST).read_bytes())
    for key, kind in _OTHER_KEYS.items():
        if not isinstance(manifest.get(key), kind):
            raise BundleError(f'{bundle / MANIFEST}: "{key}" is missing or of the wrong type')
    for group, key, expected in (("models", "precision", str), ("placements", "device", int)):
        for name, entry in manifest[group].items():
            if not isinstance(entry, dict) or not isinstance(entry.get(key), expected):
                raise BundleError(f'{bundle / MANIFEST}: {group}/{name} has no valid "{key}"')
    return manifest


def buffer_bytes(buffer: Mapping[str, Any]) -> int:
    """The size of one of a manifest's buffers."""
    return int(math.prod(buffer["shape"])) * _BYTES[buffer["dtype"]]


def onnx_bytes(manifest: Mapping[str, Any], graph: str) -> int:
    files = manifest["files"]
    return int(files[manifest["graphs"][graph]["onnx"]] + files.get(f"{graph}.data", 0))


def probe_file(role: str) -> str:
    return f"{role}.probe.npz"
