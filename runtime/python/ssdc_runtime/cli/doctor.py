"""`ssdc-runtime doctor`."""

import click

from ssdc_runtime.cli.terminal import TerminalProgress, json_option, print_json
from ssdc_runtime.doctor.examination import Attempt, examine
from ssdc_runtime.doctor.trial import try_platform


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Describe this machine, and try a tiny graph on each platform. Exits with 1 if one fails."""
    print_report(try_platform, as_json)


def print_report(attempt: Attempt, as_json: bool) -> None:
    report = examine(TerminalProgress(), attempt)
    if as_json:
        print_json(report.as_document())
    else:
        click.echo(report.as_text())
    if not report.passed:
        raise SystemExit(1)
