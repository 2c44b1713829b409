"""From what a user names to a bundle, which is built first unless it is up to date."""

import json
import re
import tempfile
from pathlib import Path

import click

from ssdc import pipeline
from ssdc.checkpoint.source import names_hub_model
from ssdc.cli.terminal import TerminalProgress
from ssdc_runtime.bundle import MANIFEST

METAVAR = "BUNDLE|RECIPE|MODEL"


def bundle_for(named: str) -> Path:
    """A bundle, a recipe, or a model's folder or hub id, which gets the recipe of all defaults."""
    path = Path(named)
    if _is_checkpoint(path):
        folder = path.resolve()
        return _build_model(str(folder), f"local/{folder.name}")
    if path.is_dir():
        return path
    if path.exists():
        return pipeline.build(path, reread=False, progress=TerminalProgress())
    # A mistyped path is not sent to the hub.
    is_path = path.parent.is_dir() or path.suffix.lower() in (".yaml", ".yml")
    if is_path or not names_hub_model(named):
        raise click.UsageError(
            f"{named!r} does not exist; name a bundle, a recipe, a model's folder, or a hub id "
            "such as owner/model"
        )
    return _build_model(named, re.sub(r"^https?://[^/]+/", "", named).strip("/"))


def name_of(named: str) -> str:
    """What to call the model: a folder's name, a recipe's stem, or the hub id."""
    path = Path(named)
    return path.resolve().name if path.is_dir() else path.stem if path.exists() else named


def _is_checkpoint(path: Path) -> bool:
    return (path / "config.json").exists() and not (path / MANIFEST).exists()


def _build_model(model: str, name: str) -> Path:
    """The owner in the folder's name keeps it apart from the bundle of a recipe for that model."""
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "model.yaml")
        recipe.write_text(f"target: {json.dumps(model, ensure_ascii=False)}", encoding="utf-8")
        output = Path("artifacts", name.replace("/", "--"))
        return pipeline.build(recipe, output, reread=False, progress=TerminalProgress())
