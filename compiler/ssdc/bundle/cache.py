"""A bundle under construction, as pieces that are made only if no earlier build has made them."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssdc_runtime.bundle import MANIFEST

Pieces = dict[str, dict[str, Any]]  # by name: a `key` for what it was made from, and its `files`

_LEDGER = "finished.json"


def key_of(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()


class BuildCache:
    """Takes pieces from an interrupted build in `folder`, or from the bundle being replaced."""

    def __init__(self, folder: Path, bundle: Path) -> None:
        self.folder, self._bundle = folder, bundle
        self.pieces: Pieces = {}  # those of the new bundle
        # A build that was killed after `tidy` left its manifest, which lists the same.
        self._finished = _read_pieces(folder / _LEDGER) or _read_pieces(folder / MANIFEST)
        self._previous = _read_pieces(bundle / MANIFEST)
        self.drop_unfinished()
        folder.mkdir(exist_ok=True)

    def ignore_previous(self) -> None:
        self._previous = {}

    def reuse(self, name: str, key: str) -> bool:
        """If this is false, write the piece in the folder, and then `add` it."""
        if _is_whole(self._finished.get(name), key, self.folder):
            self.pieces[name] = self._finished[name]
            return True
        # A stale file may be a link into a bundle, so it is removed and never written over.
        if stale := self._finished.pop(name, None):
            self._save_ledger()
            for file in stale["files"]:
                (self.folder / file).unlink(missing_ok=True)
        if not _is_whole(self._previous.get(name), key, self._bundle):
            return False
        for file in self._previous[name]["files"]:
            try:
                os.link(self._bundle / file, self.folder / file)
            except OSError:  # a file system without links
                shutil.copyfile(self._bundle / file, self.folder / file)
                flush(self.folder / file)
        self._record(name, self._previous[name])
        return True

    def add(self, name: str, key: str, files: Sequence[str] = ()) -> None:
        """A piece is the one file `name`, unless it lists its `files`."""
        sizes = {file: (self.folder / file).stat().st_size for file in files or [name]}
        for file in sizes:
            flush(self.folder / file)
        self._record(name, {"key": key, "files": sizes})

    def tidy(self) -> None:
        """Leave only the new bundle in the folder."""
        self._keep(self.pieces, MANIFEST)
        self._finished = dict(self.pieces)

    def drop_unfinished(self) -> None:
        if self._finished and self.folder.exists():
            if not (self.folder / _LEDGER).exists():  # `tidy` has removed it
                self._save_ledger()
            self._keep(self._finished, _LEDGER)
        else:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _keep(self, pieces: Pieces, index: str) -> None:
        kept = {index, *(file for piece in pieces.values() for file in piece["files"])}
        for path in self.folder.iterdir():
            if path.name not in kept:
                path.unlink()

    def _record(self, name: str, piece: dict[str, Any]) -> None:
        self.pieces[name] = self._finished[name] = piece
        self._save_ledger()

    def _save_ledger(self) -> None:
        draft = self.folder / f"{_LEDGER}.new"
        draft.write_text(json.dumps({"built": {"pieces": self._finished}}))
        draft.replace(self.folder / _LEDGER)


def damaged_pieces(bundle: Path) -> list[str]:
    pieces = _read_pieces(bundle / MANIFEST)
    return [name for name, piece in pieces.items() if not _is_whole(piece, piece["key"], bundle)]


def flush(path: Path) -> None:
    """Without this, a power cut could leave a name with no data behind it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _read_pieces(path: Path) -> Pieces:
    try:
        return {
            name: {"key": piece["key"], "files": dict(piece["files"])}
            for name, piece in json.loads(path.read_bytes())["built"]["pieces"].items()
            if all(Path(file).name == file for file in piece["files"])
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def _is_whole(piece: dict[str, Any] | None, key: str, folder: Path) -> bool:
    if piece is None or piece["key"] != key:
        return False
    sizes = {folder / file: size for file, size in piece["files"].items()}
    return all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())
