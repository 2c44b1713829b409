"""Where the heads go, and writing files so that an interruption leaves none half done."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ssdc.drafters import medusa
from ssdc.errors import BuildError
from ssdc.recipe import Recipe
from ssdc_runtime.store.files import flush
from ssdc_runtime.store.ownership import foreign_files, litter
from ssdc_runtime.store.staging import locked, restore, swap_in
from ssdc_runtime.textfile import read_json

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
    elif folder.is_dir() and {*folder.iterdir()} - {*litter(folder)}:
        meant = _is_ours(folder)
    else:
        meant = not hub_id
    return folder.resolve() if meant else None


def check_replaceable(output: Path) -> None:
    """Refuse an output folder that holds anything training did not put there."""
    if others := foreign_files(output, (CONFIG, WEIGHTS) if _is_ours(output) else ()):
        raise BuildError(
            f"{output} holds files that `ssdc train` did not write ({others}); "
            "move them, or choose another output"
        )


@contextmanager
def work_folder(output: Path) -> Iterator[Path]:
    """The folder beside `output` that outlives a run, locked against other runs."""
    work = output.with_name(f".{output.name}.training")
    with locked(work / "lock", f"another run is training {output}"):
        restore(output)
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
    partial = work / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    yield partial
    for path in partial.iterdir():
        flush(path)
    check_replaceable(output)
    swap_in(partial, output)


def _is_ours(folder: Path) -> bool:
    try:
        return bool(read_json(folder / CONFIG)[RECORD])
    except (OSError, ValueError, KeyError, TypeError):
        return False
