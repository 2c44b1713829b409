"""Writing manifest.json, which comes last, and noticing a change to it."""

import json
import warnings
from pathlib import Path
from typing import Any

from ssdc_runtime.bundle import MANIFEST
from ssdc_runtime.store.cache import Pieces, describe_pieces, key_of
from ssdc_runtime.textfile import read_json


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
