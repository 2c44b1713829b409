"""Replacing a bundle so that a failed or killed build loses nothing."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ssdc.bundle.cache import BuildCache, flush
from ssdc.errors import BuildError
from ssdc_runtime.bundle import MANIFEST


def check_replaceable(output: Path) -> None:
    """Refuse an output folder that holds anything a build did not put there."""
    if not output.exists():
        return
    if not output.is_dir():
        raise BuildError(f"the output {output} is a file; name a folder")
    if os.path.ismount(output.resolve()):
        raise BuildError(f"{output} is a mount point, which cannot be replaced; use a folder in it")
    if output.resolve() == Path.cwd():
        raise BuildError(f"a build replaces the folder {Path.cwd()}, so run it from outside that")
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


def partial_folder(output: Path) -> Path:
    return output.with_name(f".{output.name}.partial")


@contextmanager
def staging(output: Path, *, afresh: bool = False) -> Iterator[BuildCache]:
    """A cache whose folder becomes `output` if the block succeeds.

    If it does not, what it finished is kept for the next build, unless that one starts `afresh`.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_folder(output)
    previous, lock = (output.with_name(f".{output.name}.{end}") for end in ("previous", "lock"))
    with _exclusive(lock, output):
        restore(output)
        for leftover in (previous, partial) if afresh else (previous,):
            shutil.rmtree(leftover, ignore_errors=True)
        cache = BuildCache(partial, output)
        try:
            yield cache
            flush(partial / MANIFEST)
            check_replaceable(output)
            cache.tidy()
            if output.exists():
                output.rename(previous)
            partial.rename(output)
        finally:
            restore(output)
            shutil.rmtree(previous, ignore_errors=True)
            cache.drop_unfinished()


def restore(output: Path) -> None:
    """Put back the previous bundle, if a build was killed between its two renames."""
    previous = output.with_name(f".{output.name}.previous")
    if previous.exists() and not output.exists():
        previous.rename(output)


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
