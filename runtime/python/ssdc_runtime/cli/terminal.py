"""What the commands share in how they print."""

import json
import sys
from collections.abc import Iterable, Sequence

import click

from ssdc_runtime.progress import Item, Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class TerminalProgress(Progress):
    def note(self, message: str) -> None:
        click.echo(message, err=True)

    def track(self, items: Sequence[Item], label: str) -> Iterable[Item]:
        with click.progressbar(items, label=label, show_pos=True, file=sys.stderr) as bar:
            yield from bar


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))
