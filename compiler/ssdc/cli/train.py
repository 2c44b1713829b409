"""`ssdc train`."""

import os
from collections.abc import Callable
from dataclasses import asdict
from itertools import starmap
from pathlib import Path
from typing import Any

import click
import yaml
from pydantic.fields import FieldInfo

from ssdc import train as training
from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc.drafters.medusa import Medusa
from ssdc.train.settings import Settings
from ssdc_runtime.cli.options import PATH, output_option, together
from ssdc_runtime.sizes import readable_size


def _option(name: str, field: FieldInfo) -> Callable[[Any], Any]:
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, default=field.default, show_default=True, help=field.description)


@click.command()
@click.argument("recipe", type=PATH)
@click.option(
    "--text", required=True, metavar="FILE", type=PATH, help="Prompts: one a line, or JSON Lines."
)
@output_option(
    help="The heads' folder.  [default: the recipe's, else artifacts/<recipe name>-medusa]"
)
@together(*starmap(_option, Settings.model_fields.items()))
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@json_option
def train(recipe: Path, as_json: bool, **settings: Any) -> None:
    """Fit Medusa heads to the target of RECIPE, from its own answers. Run it again to resume."""
    progress = TerminalProgress()
    result = training.train(recipe, progress=progress, **settings)
    size = sum(path.stat().st_size for path in result.work.rglob("*") if path.is_file())
    progress.note(f"{result.work} keeps {readable_size(size)} for later runs; you may delete it")
    draft = {"model": _as_in_recipe(result.folder, recipe), "kind": Medusa.kind}
    if as_json:
        paths = {"folder": str(result.folder), "work": str(result.work)}
        print_json(asdict(result) | paths | {"draft": draft})
        return
    click.echo(f"Fitted to {result.training_tokens:,} tokens. Accuracy on held-out prompts:\n")
    click.echo("Head   Top 1   Top 5")
    for number, accuracy in enumerate(result.accuracy, start=1):
        click.echo(f"{number:>4}{accuracy.top1:>8.1%}{accuracy.top5:>8.1%}")
    click.echo(f"\nTo use the heads, {recipe} needs:\n")
    click.echo(yaml.safe_dump({"draft": draft}, sort_keys=False, allow_unicode=True), nl=False)


def _as_in_recipe(folder: Path, recipe: Path) -> str:
    """Relative to the recipe if the two are in one project, so that they can move together."""
    home = recipe.parent.resolve()
    return os.path.relpath(folder, home) if folder.is_relative_to(home.parent) else str(folder)
