"""A bundle under construction, as pieces that are made only if no earlier build has made them."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ssdc_runtime.bundle import MANIFEST, BundleError, checksum
from ssdc_runtime.store.files import duplicate, flush, remove
from ssdc_runtime.textfile import read_json

_LEDGER = "finished.json"


@dataclass(frozen=True)
class Piece:
    key: str  # for what it was made from
    files: dict[str, int]  # the size of each
    checksums: dict[str, str]  # of each file as it was written; empty in a bundle that has none

    def has_sizes(self, folder: Path) -> bool:
        sizes = {folder / file: size for file, size in self.files.items()}
        return all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())

    def is_whole(self, folder: Path) -> bool:
        """Reads every file. A piece with no checksums cannot show that it is."""
        with suppress(BundleError):  # a file that cannot be read
            return self.has_sizes(folder) and all(
                file in self.checksums and checksum(folder / file) == self.checksums[file]
                for file in self.files
            )
        return False


Pieces = dict[str, Piece]  # by name


def key_of(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()


class BuildCache:
    """Takes pieces from an interrupted build in `folder`, or from the bundle being replaced."""

    def __init__(self, folder: Path, bundle: Path) -> None:
        self.folder, self._bundle = folder, bundle
        self.pieces: Pieces = {}  # those of the new bundle
        # A build that was killed after `tidy` left its manifest, which lists the same.
        self._finished = _read_pieces(folder / _LEDGER) or _read_pieces(folder / MANIFEST)
        self._previous, self._is_trusted = _read_pieces(bundle / MANIFEST), False
        self.drop_unfinished()
        folder.mkdir(exist_ok=True)

    def ignore_previous(self) -> None:
        self._previous = {}

    def trust_previous(self) -> None:
        """Its files have just passed, or have no checksums and cannot be made again."""
        self._is_trusted = True

    def reuse(self, name: str, key: str) -> bool:
        """If this is false, write the piece in the folder, and then `add` it."""
        if piece := self._finished.get(name):
            if piece.key == key and piece.is_whole(self.folder):
                self.pieces[name] = piece
                return True
            # A stale file may be a link into a bundle, so it is removed and never written over.
            del self._finished[name]
            self._save_ledger()
            for file in piece.files:
                (self.folder / file).unlink(missing_ok=True)
        if not (piece := self._previous.get(name)) or piece.key != key:
            return False
        if not (piece.has_sizes if self._is_trusted else piece.is_whole)(self._bundle):
            return False
        for file in piece.files:
            duplicate(self._bundle / file, self.folder / file)
        found = {f: piece.checksums.get(f) or checksum(self.folder / f) for f in piece.files}
        self._record(name, replace(piece, checksums=found))
        return True

    def add(self, name: str, key: str, files: Sequence[str] = ()) -> None:
        """A piece is the one file `name`, unless it lists its `files`."""
        sizes = {file: (self.folder / file).stat().st_size for file in files or [name]}
        for file in sizes:
            flush(self.folder / file)
        self._record(name, Piece(key, sizes, {f: checksum(self.folder / f) for f in sizes}))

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
        kept = {index, *(file for piece in pieces.values() for file in piece.files)}
        for path in self.folder.iterdir():
            if path.name not in kept:
                remove(path)

    def _record(self, name: str, piece: Piece) -> None:
        self.pieces[name] = self._finished[name] = piece
        self._save_ledger()

    def _save_ledger(self) -> None:
        pieces, checksums = describe_pieces(self._finished)
        draft = self.folder / f"{_LEDGER}.new"
        draft.write_text(json.dumps({"built": {"pieces": pieces}, "checksums": checksums}))
        draft.replace(self.folder / _LEDGER)


def describe_pieces(pieces: Pieces) -> tuple[dict[str, object], dict[str, str]]:
    """A manifest's `built.pieces`, and its `checksums`."""
    return (
        {name: {"key": piece.key, "files": piece.files} for name, piece in pieces.items()},
        {file: value for piece in pieces.values() for file, value in piece.checksums.items()},
    )


def is_damaged(bundle: Path, suffix: str) -> bool:
    """Whether any piece with this ending is, as far as the manifest can show."""
    return not all(
        piece.is_whole(bundle) if piece.checksums else piece.has_sizes(bundle)
        for name, piece in _read_pieces(bundle / MANIFEST).items()
        if name.endswith(suffix)
    )


def _read_pieces(path: Path) -> Pieces:
    try:
        document = read_json(path)
        known = document.get("checksums", {})
        return {
            name: Piece(
                piece["key"],
                dict(piece["files"]),
                {file: known[file] for file in piece["files"] if file in known},
            )
            for name, piece in document["built"]["pieces"].items()
            if all(Path(file).name == file for file in piece["files"])
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
