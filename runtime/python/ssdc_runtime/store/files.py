"""The operations on files that replacing a folder safely rests on."""

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_AT_FDCWD = -100  # Linux's
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS


def flush(path: Path) -> None:
    """Without this, a power cut could leave a name with no data behind it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def duplicate(source: Path, destination: Path) -> None:
    """What a symbolic link leads to is someone else's, so it is copied and never shared."""
    if not source.is_symlink():
        with suppress(OSError):  # a file system without links
            os.link(source, destination)
            return
    shutil.copyfile(source, destination)
    flush(destination)


def remove(path: Path) -> None:
    """A file or a folder. No symbolic link is followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. False, with nothing changed, where the system cannot."""
    library, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        return bool(library.renamex_np(first, second, _EXCHANGE) == 0)
    rename = getattr(library, "renameat2", None)  # which musl and glibc before 2.28 lack
    return bool(rename and rename(_AT_FDCWD, first, _AT_FDCWD, second, _EXCHANGE) == 0)
