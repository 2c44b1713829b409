"""`ssdc doctor`."""

import click

from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc.doctor.examination import examine


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Describe this machine, and try a tiny model on each platform. Exits with 1 if one fails."""
    report = examine(TerminalProgress())
    if as_json:
        print_json(report.as_document())
    else:
        click.echo(report.as_text())
    if not report.passed:
        raise SystemExit(1)
