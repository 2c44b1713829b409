"""From what a user names to a bundle, which is built first unless it is up to date."""

import copy
import json
import re
import tempfile
from collections.abc import Sequence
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
    """Where two have one name, a number keeps their builds from replacing each other."""
    stems = [Path(named).resolve().stem for named in several]
    return [
        bundle_for(named, f"-{number}" if stems.count(stem) > 1 else "")
        for number, (named, stem) in enumerate(zip(several, stems, strict=True), start=1)
    ]


def bundle_for(named: str, suffix: str = "") -> Path:
    """A bundle, a recipe, or a model's folder or hub id, which gets the recipe of all defaults.

    `suffix` ends the name of any folder that it builds.
    """
    path = Path(named)
    if is_checkpoint(path):
        folder = path.resolve()
        return _build_model(str(folder), f"local/{folder.name}{suffix}")
    if path.is_dir():
        return path
    if path.exists():
        output = pipeline.default_folder(path, suffix)
        return pipeline.build(path, output, reread=False, progress=TerminalProgress())
    # A mistyped path is not sent to the hub.
    is_path = path.parent.is_dir() or path.suffix.lower() in (".yaml", ".yml")
    if is_path or not names_hub_model(named):
        raise click.UsageError(
            f"{named!r} does not exist; name a bundle, a recipe, a model's folder, or a hub id "
            "such as owner/model"
        )
    return _build_model(named, re.sub(r"^https?://[^/]+/", "", named).strip("/"))


def _build_model(model: str, name: str) -> Path:
    """The owner in the folder's name keeps it apart from the bundle of a recipe for that model."""
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "model.yaml")
        recipe.write_text(f"target: {json.dumps(model, ensure_ascii=False)}", encoding="utf-8")
        output = Path("artifacts", name.replace("/", "--"))
        return pipeline.build(recipe, output, reread=False, progress=TerminalProgress())
