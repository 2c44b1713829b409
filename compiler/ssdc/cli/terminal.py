"""What the commands share in how they print."""

import json
from collections.abc import Iterable, Sequence

import click
import rich.console
import rich.progress
from rich.table import Column, Table

from ssdc.progress import Item, Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class TerminalProgress(Progress):
    def note(self, message: str) -> None:
        click.echo(message, err=True)

    def track(self, items: Sequence[Item], label: str) -> Iterable[Item]:
        return rich.progress.track(items, f"{label:<20}", console=rich.console.Console(stderr=True))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def figure_table(labels: Sequence[str], *figures: str) -> Table:
    columns = (Column(heading, justify="right") for heading in figures)
    return Table(*labels, *columns, box=None, pad_edge=False)
