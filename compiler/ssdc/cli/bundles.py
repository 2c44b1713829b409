"""From what a user names to a bundle, which is built first unless it is up to date."""

import copy
import json
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from ssdc import pipeline
from ssdc.checkpoint.source import names_hub_model
from ssdc.cli.terminal import TerminalProgress
from ssdc_runtime.cli.bundles import is_checkpoint

METAVAR = "BUNDLE|RECIPE|MODEL"


def building_first(command: click.Command) -> click.Command:
    """One of the runtime's commands, whose help says that it takes more than a bundle here."""
    command, named = copy.copy(command), copy.copy(command.params[0])
    named.metavar = METAVAR
    command.params = [named, *command.params[1:]]
    command.help = f"{command.help} A recipe, or a model's hub id or folder, is built first."
    return command


def bundles_for(several: Sequence[str]) -> list[Path]:
    """Where two would have one folder, a number keeps their builds from replacing each other."""
    found = [_find(named) for named in several]
    usual = [folder.resolve() for folder, _ in found]
    taken, bundles = set(usual), []
    for number, (folder, build) in enumerate(found, start=1):
        is_shared = usual.count(folder.resolve()) > 1
        while is_shared and folder.resolve() in taken:
            folder = Path(f"{folder}-{number}")
        taken.add(folder.resolve())
        bundles.append(build(folder))
    return bundles


def bundle_for(named: str) -> Path:
    """A bundle, a recipe, or a model's folder or hub id, which gets the recipe of all defaults."""
    folder, build = _find(named)
    return build(folder)


def _find(named: str) -> tuple[Path, Callable[[Path], Path]]:
    """The bundle's usual folder, and a function that builds it in that folder or another."""
    path = Path(named)
    if is_checkpoint(path):
        model = path.resolve()
        return _model_folder(f"local/{model.name}"), partial(_build_model, str(model))
    if path.is_dir():
        return path.resolve(), lambda _: path  # a bundle stays where it is
    if path.exists():
        return pipeline.default_folder(path), partial(_build_recipe, path)
    # A mistyped path is not sent to the hub.
    is_path = path.parent.is_dir() or path.suffix.lower() in (".yaml", ".yml")
    if is_path or not names_hub_model(named):
        raise click.UsageError(
            f"{named!r} does not exist; name a bundle, a recipe, a model's folder, or a hub id "
            "such as owner/model"
        )
    name = re.sub(r"^https?://[^/]+/", "", named).strip("/")
    return _model_folder(name), partial(_build_model, named)


def _model_folder(name: str) -> Path:
    """The owner in the folder's name keeps it apart from the bundle of a recipe for that model."""
    return Path("artifacts", name.replace("/", "--"))


def _build_model(model: str, output: Path) -> Path:
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "model.yaml")
        recipe.write_text(f"target: {json.dumps(model, ensure_ascii=False)}", encoding="utf-8")
        return _build_recipe(recipe, output)


def _build_recipe(recipe: Path, output: Path) -> Path:
    return pipeline.build(recipe, output, reread=False, progress=TerminalProgress())
