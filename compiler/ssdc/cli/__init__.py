"""The `ssdc` command. Results go to stdout, and progress to stderr."""

import os

import click

from ssdc.cli.bench import bench
from ssdc.cli.build import build
from ssdc.cli.bundles import building_first, bundle_for
from ssdc.cli.check import check
from ssdc.cli.doctor import doctor
from ssdc.cli.init import init
from ssdc.cli.inspect import inspect
from ssdc.cli.train import train
from ssdc_runtime.cli.chat import chat
from ssdc_runtime.cli.group import Commands
from ssdc_runtime.cli.run import run
from ssdc_runtime.cli.serve import serve

_OF_THE_RUNTIME = [*map(building_first, (run, chat, serve))]


@click.group(
    cls=Commands, commands=[init, build, check, *_OF_THE_RUNTIME, inspect, bench, train, doctor]
)
@click.version_option(package_name="ssdc")
def main() -> None:
    """Compile a target and a draft model into a bundle, and decode speculatively on it."""
    # transformers only reads configs here, so its advice to install torch would mislead.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    click.get_current_context().obj = bundle_for
