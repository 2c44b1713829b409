"""The `ssdc` command. Results go to stdout, and progress to stderr."""

import os
import warnings
from typing import Any

import click

from ssdc.cli.bench import bench
from ssdc.cli.build import build
from ssdc.cli.chat import chat
from ssdc.cli.check import check
from ssdc.cli.doctor import doctor
from ssdc.cli.init import init
from ssdc.cli.inspect import inspect
from ssdc.cli.run import run
from ssdc.cli.serve import serve
from ssdc.cli.train import train
from ssdc_runtime import NumericError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """A mistake of the user's ends in a message, not a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ValueError, NumericError, OSError, MemoryError) as error:
            raise click.ClickException(str(error) or type(error).__name__) from error


@click.group(
    cls=Commands,
    commands=[init, build, check, run, chat, serve, inspect, bench, train, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ssdc")
def main() -> None:
    """Compile a target and a draft model into a bundle, and decode speculatively on it."""
    # transformers only reads configs here, so its advice to install torch would mislead.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
