"""Replacing a bundle so that a failed or killed build loses nothing."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ssdc.errors import BuildError
from ssdc_runtime.bundle import MANIFEST


def check_replaceable(output: Path) -> None:
    """Refuse an output folder that holds anything a build did not put there."""
    if not output.exists():
        return
    if not output.is_dir():
        raise BuildError(f"the output {output} is a file; name a folder")
    try:
        manifest = json.loads((output / MANIFEST).read_bytes())
        ours = {MANIFEST, *manifest["files"]} if "fingerprint" in manifest["built"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := sorted({path.name for path in output.iterdir()} - ours):
        raise BuildError(
            f"{output} holds files that are not part of a bundle ({', '.join(others[:3])}), and a "
            "build replaces the whole folder; move them, or choose another output"
        )


@contextmanager
def staging(output: Path) -> Iterator[Path]:
    """An empty folder that becomes `output` if the block succeeds."""
    output.parent.mkdir(parents=True, exist_ok=True)
    partial, previous, lock = (
        output.with_name(f".{output.name}.{suffix}") for suffix in ("partial", "previous", "lock")
    )
    with _exclusive(lock, output):
        if previous.exists() and not output.exists():  # a build was killed between its renames
            previous.rename(output)
        for leftover in (partial, previous):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir()
        try:
            yield partial
            _flush(partial)
            check_replaceable(output)
            if output.exists():
                output.rename(previous)
            partial.rename(output)
        finally:
            if previous.exists() and not output.exists():
                previous.rename(output)
            for leftover in (partial, previous):
                shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def _exclusive(path: Path, output: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise BuildError(f"another build is writing {output}; wait for it to end") from error
    with lock:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _flush(folder: Path) -> None:
    """Without this, a power cut could leave the new names with no data behind them."""
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
