"""What the commands `ssdc` and `ssdc-runtime` share."""

import warnings
from typing import Any

import click

from ssdc_runtime import NumericError


class Commands(click.Group):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        settings["context_settings"] = {"help_option_names": ["-h", "--help"]}
        super().__init__(*arguments, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        """A mistake of the user's ends in a message, not a traceback."""
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ValueError, NumericError, OSError, MemoryError, ModuleNotFoundError) as error:
            raise click.ClickException(str(error) or type(error).__name__) from error
