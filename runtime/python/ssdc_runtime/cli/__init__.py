"""The `ssdc-runtime` command. Results go to stdout, and progress to stderr."""

import click

from ssdc_runtime.cli.build import build
from ssdc_runtime.cli.chat import chat
from ssdc_runtime.cli.doctor import doctor
from ssdc_runtime.cli.group import Commands
from ssdc_runtime.cli.run import run
from ssdc_runtime.cli.serve import serve
from ssdc_runtime.installation import installed_version


@click.group(cls=Commands, commands=[build, run, chat, serve, doctor])
@click.version_option(installed_version())
def main() -> None:
    """Decode speculatively on a bundle that `ssdc build` has made."""
