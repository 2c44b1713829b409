"""`ssdc-runtime build`."""

from pathlib import Path

import click

from ssdc_runtime.cli.bundles import existing_bundle
from ssdc_runtime.cli.terminal import TerminalProgress
from ssdc_runtime.engines.finishing import finish
from ssdc_runtime.store.staging import restore


@click.command()
@click.argument("bundle")
@click.option("--force", is_flag=True, help="Build every engine again.")
@click.option("--no-check", is_flag=True, help="Do not check the engines' values on the GPU.")
def build(bundle: str, force: bool, no_check: bool) -> None:
    """Finish BUNDLE on its device, by building its engines from its ONNX. Prints its folder."""
    restore(Path(bundle).resolve())
    click.echo(finish(existing_bundle(bundle), force, not no_check, TerminalProgress()))
