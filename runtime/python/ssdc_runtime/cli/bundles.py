"""From what a user names to a bundle."""

from pathlib import Path

import click

from ssdc_runtime.bundle import MANIFEST

METAVAR = "BUNDLE"


def bundle_for(named: str) -> Path:
    """The `ssdc` command gives, as click's `obj`, a function that also builds what is named."""
    return Path((click.get_current_context().obj or existing_bundle)(named))


def existing_bundle(named: str) -> Path:
    path = Path(named)
    if path.is_dir() and not is_checkpoint(path):
        return path
    problem = "is not a bundle" if path.exists() else "does not exist"
    raise click.UsageError(
        f"{named!r} {problem}; name a bundle's folder. To make one from a recipe or a model, run "
        "`ssdc build` on a machine that has the compiler"
    )


def is_checkpoint(path: Path) -> bool:
    return (path / "config.json").exists() and not (path / MANIFEST).exists()


def name_of(named: str) -> str:
    """What to call the model: a folder's name, a recipe's stem, or the hub id."""
    path = Path(named)
    return path.resolve().name if path.is_dir() else path.stem if path.exists() else named
