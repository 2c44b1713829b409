"""Replacing a bundle, or another output folder, so that a failed or killed run loses nothing."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import filelock

from ssdc.bundle.cache import BuildCache, flush
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime.bundle import MANIFEST


def foreign_files(output: Path, ours: Collection[str]) -> str:
    """The first few in a folder that is to be replaced. Refuses one that cannot be."""
    if not output.exists():
        return ""
    if not output.is_dir():
        raise BuildError(f"the output {output} is a file; name a folder")
    if os.path.ismount(output.resolve()):
        raise BuildError(f"{output} is a mount point, which cannot be replaced; use a folder in it")
    if output.resolve() == Path.cwd():
        raise BuildError(f"ssdc replaces the folder {Path.cwd()}, so run it from outside that")
    return ", ".join(sorted({path.name for path in output.iterdir()} - {*ours})[:3])


def check_replaceable(output: Path) -> None:
    """Refuse an output folder that holds anything a build did not put there."""
    try:
        manifest = json.loads((output / MANIFEST).read_bytes())
        ours = {MANIFEST, *manifest["files"]} if "fingerprint" in manifest["built"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := foreign_files(output, ours):
        raise BuildError(
            f"{output} holds files that are not part of a bundle ({others}), and a "
            "build replaces the whole folder; move them, or choose another output"
        )


def partial_folder(output: Path) -> Path:
    return _beside(output, "partial")


@contextmanager
def staging(bundle: Path, *, afresh: bool = False) -> Iterator[BuildCache]:
    """A cache whose folder becomes `bundle` if the block succeeds.

    If it does not, what it finished is kept for the next build, unless that one starts `afresh`.
    """
    output = bundle.resolve()
    partial, lock = partial_folder(output), _beside(output, "lock")
    with as_build_error(f"could not build {bundle}: ", OSError), ExitStack() as cleanup:
        cleanup.enter_context(locked(lock, f"another build is writing {output}"))
        cleanup.callback(lock.unlink, missing_ok=True)
        restore(output)
        shutil.rmtree(_beside(output, "previous"), ignore_errors=True)
        if afresh:
            shutil.rmtree(partial, ignore_errors=True)
        cache = BuildCache(partial, output)
        cleanup.callback(cache.drop_unfinished)
        yield cache
        flush(partial / MANIFEST)
        check_replaceable(output)
        cache.tidy()
        swap_in(partial, output)


def swap_in(new: Path, output: Path) -> None:
    previous = _beside(output, "previous")
    shutil.rmtree(previous, ignore_errors=True)
    try:
        if output.exists():
            output.rename(previous)
        new.rename(output)
    finally:
        restore(output)
        shutil.rmtree(previous, ignore_errors=True)


def restore(output: Path) -> None:
    """Put back the previous folder, if a run was killed between its two renames."""
    if _beside(output, "previous").exists() and not output.exists():
        _beside(output, "previous").rename(output)


def locked(path: Path, rival: str) -> AbstractContextManager[object]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise BuildError(f"{rival}; wait for it to end") from error


def _beside(output: Path, ending: str) -> Path:
    return output.with_name(f".{output.name}.{ending}")
