"""Where the heads go, and writing files so that an interruption leaves none half done."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ssdc.bundle.cache import flush
from ssdc.drafters import medusa
from ssdc.errors import BuildError
from ssdc.recipe import Recipe

CONFIG, WEIGHTS = "config.json", medusa.FILES[0]
RECORD = "ssdc_training"  # the key in CONFIG that marks heads as ours to replace


def recipe_heads(recipe: Recipe, path: Path) -> Path | None:
    """The local folder, existing or not, in which the recipe at `path` looks for Medusa heads."""
    draft = recipe.draft
    if not draft or "://" in draft.model:
        return None
    folder = path.parent / os.path.expanduser(draft.model.replace("\\", "/"))  # noqa: PTH111
    hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", draft.model) and not folder.parent.is_dir()
    if "kind" in draft.model_fields_set:
        meant = draft.kind == medusa.Medusa.kind and not hub_id
    elif folder.is_dir() and any(folder.iterdir()):
        meant = _is_ours(folder)
    else:
        meant = not hub_id
    return folder.resolve() if meant else None


def check_replaceable(output: Path) -> None:
    """Refuse an output folder that holds anything training did not put there."""
    if not output.exists():
        return
    if not output.is_dir():
        raise BuildError(f"the output {output} is a file; name a folder")
    if os.path.ismount(output) or output == Path.cwd():
        raise BuildError(f"training replaces its output, which {output} cannot be; name one in it")
    ours = {CONFIG, WEIGHTS} if _is_ours(output) else set()
    if others := sorted({path.name for path in output.iterdir()} - ours):
        raise BuildError(
            f"{output} holds files that `ssdc train` did not write ({', '.join(others[:3])}); "
            "move them, or choose another output"
        )


@contextmanager
def work_folder(output: Path) -> Iterator[Path]:
    """The folder beside `output` that outlives a run, locked against other runs."""
    work = output.with_name(f".{output.name}.training")
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(work / "lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise BuildError(f"another run is training {output}; wait for it to end") from error
    with lock:
        _restore(work, output)
        yield work


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` if the block succeeds."""
    partial = path.with_suffix(".partial")
    yield partial
    flush(partial)
    partial.replace(path)


@contextmanager
def whole_output(work: Path, output: Path) -> Iterator[Path]:
    """An empty folder, which replaces `output` if the block succeeds."""
    partial, previous = work / "partial", work / "previous"
    for leftover in (partial, previous):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    yield partial
    for path in partial.iterdir():
        flush(path)
    check_replaceable(output)
    try:
        if output.exists():
            output.rename(previous)
        partial.rename(output)
    finally:
        _restore(work, output)
    shutil.rmtree(previous, ignore_errors=True)


def _is_ours(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / CONFIG).read_bytes())[RECORD])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _restore(work: Path, output: Path) -> None:
    if (work / "previous").exists() and not output.exists():
        (work / "previous").rename(output)
