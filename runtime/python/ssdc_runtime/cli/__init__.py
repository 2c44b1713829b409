"""The `ssdc-runtime` command. Results go to stdout, and progress to stderr."""

import click

from ssdc_runtime.cli.chat import chat
from ssdc_runtime.cli.group import Commands
from ssdc_runtime.cli.run import run
from ssdc_runtime.cli.serve import serve


@click.group(cls=Commands, commands=[run, chat, serve])
def main() -> None:
    """Decode speculatively on a bundle that `ssdc build` has made."""
