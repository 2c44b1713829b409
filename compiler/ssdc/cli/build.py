"""`ssdc build`."""

from pathlib import Path
from typing import get_args

import click

from ssdc import pipeline
from ssdc.bundle.summary import summarise
from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc.recipe import PlatformName


@click.command()
@click.argument("recipe", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The bundle's folder.  [default: artifacts/<recipe name>]",
)
@click.option(
    "--platform", type=click.Choice(get_args(PlatformName)), help="Instead of the recipe's."
)
@click.option("--force", is_flag=True, help="Build even if the bundle is up to date.")
@json_option
def build(
    recipe: Path, output: Path | None, platform: str | None, force: bool, as_json: bool
) -> None:
    """Compile RECIPE into a bundle, and print its folder."""
    bundle = pipeline.build(
        recipe, output, platform=platform, force=force, progress=TerminalProgress()
    )
    if as_json:
        print_json(summarise(bundle))
    else:
        click.echo(bundle)
