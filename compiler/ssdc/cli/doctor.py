"""`ssdc doctor`."""

import click

from ssdc.cli.terminal import json_option
from ssdc.doctor.trial import try_platform
from ssdc_runtime.cli.doctor import print_report


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Describe this machine, and try a tiny model on each platform. Exits with 1 if one fails."""
    print_report(try_platform, as_json)
