"""Replacing a bundle, or another output folder, so that a failed or killed run loses nothing."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from ssdc_runtime.bundle import MANIFEST
from ssdc_runtime.errors import BuildError, as_build_error
from ssdc_runtime.store.cache import BuildCache
from ssdc_runtime.store.files import duplicate, exchange, flush
from ssdc_runtime.store.ownership import check_replaceable, doubtful_files, litter


def partial_folder(output: Path) -> Path:
    return _beside(output, "partial")


@contextmanager
def staging(bundle: Path, *, afresh: bool = False) -> Iterator[BuildCache]:
    """A cache whose folder becomes `bundle` if the block succeeds.

    If it does not, what it finished is kept for the next build, unless that one starts `afresh`.
    """
    output = bundle.resolve()
    partial = partial_folder(output)
    with as_build_error(f"could not build {bundle}: ", OSError), ExitStack() as cleanup:
        cleanup.enter_context(_sole_writer(output))
        if afresh:
            shutil.rmtree(partial, ignore_errors=True)
        cache = BuildCache(partial, output)
        cleanup.callback(cache.drop_unfinished)
        yield cache
        flush(partial / MANIFEST)
        check_replaceable(output)
        cache.tidy()
        for path in doubtful_files(output):
            if not (partial / path.name).exists():
                _carry(path, partial / path.name)
        swap_in(partial, output)


def sweep(bundle: Path) -> None:
    """Remove what a killed build left beside a bundle that needs no more work."""
    output = bundle.resolve()
    if any(_beside(output, ending).exists() for ending in ("partial", "previous", "lock")):
        # Another build may be at work, or the folder may be read-only.
        with suppress(BuildError, OSError), _sole_writer(output):
            shutil.rmtree(partial_folder(output), ignore_errors=True)


@contextmanager
def _sole_writer(output: Path) -> Iterator[None]:
    with locked(lock := _beside(output, "lock"), f"another build is writing {output}"):
        try:
            restore(output)
            shutil.rmtree(_beside(output, "previous"), ignore_errors=True)
            yield
        finally:
            lock.unlink(missing_ok=True)


def swap_in(new: Path, output: Path) -> None:
    """`output` is whole at every moment, or between two renames where there is no `exchange`."""
    if output.exists():
        for path in litter(output):
            _carry(path, new / path.name)
        if exchange(new, output):
            shutil.rmtree(new, ignore_errors=True)
            return
    previous = _beside(output, "previous")
    shutil.rmtree(previous, ignore_errors=True)
    try:
        if output.exists():
            output.rename(previous)
        new.rename(output)
    finally:
        restore(output)
        shutil.rmtree(previous, ignore_errors=True)


def _carry(path: Path, destination: Path) -> None:
    if path.is_symlink():
        destination.symlink_to(path.readlink())
    elif path.is_dir():
        shutil.copytree(path, destination, symlinks=True)
    else:
        duplicate(path, destination)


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
