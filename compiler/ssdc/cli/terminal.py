"""What the commands share in how they print."""

from collections.abc import Iterable, Sequence

import rich.console
import rich.progress
from rich.table import Column, Table

from ssdc.progress import Item
from ssdc_runtime.cli import terminal
from ssdc_runtime.cli.terminal import json_option, print_json

__all__ = ["TerminalProgress", "figure_table", "json_option", "print_json"]


class TerminalProgress(terminal.TerminalProgress):
    def track(self, items: Sequence[Item], label: str) -> Iterable[Item]:
        return rich.progress.track(items, f"{label:<20}", console=rich.console.Console(stderr=True))


def figure_table(labels: Sequence[str], *figures: str) -> Table:
    columns = (Column(heading, justify="right") for heading in figures)
    return Table(*labels, *columns, box=None, pad_edge=False)
