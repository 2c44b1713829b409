"""`ssdc inspect`."""

from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from ssdc.bundle.summary import summarise
from ssdc.cli.terminal import figure_table, json_option, print_json
from ssdc.decoder.network import DEFAULT_KIND
from ssdc_runtime.sizes import readable_size


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path))
@json_option
def inspect(bundle: Path, as_json: bool) -> None:
    """Show what is in BUNDLE, its sizes, and the memory that it needs."""
    summary = summarise(bundle)
    if as_json:
        print_json(summary)
    else:
        Console(markup=False, highlight=False).print(_overview(summary), "", _graphs(summary))


def _overview(summary: dict[str, Any]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(overflow="fold")
    table.add_row("Bundle", f"{summary['bundle']} (format {summary['format']})")
    table.add_row("Platform", summary["platform"])
    for role, model in summary["models"].items():
        millions = model["parameters"] / 1e6
        kind = "" if model["kind"] == DEFAULT_KIND else f"{model['kind']}, "
        size = f"{millions:,.0f}M parameters, {model['precision']}"
        size += f", {model['cache']} cache" if model["cache"] else ""
        size += f", weight {model['weight']:g}" if "weight" in model else ""
        table.add_row(role.title(), f"{model['name']}, {kind}{size}")
    for name, placement in summary["placements"].items():
        if engines := placement.get("engines"):
            built = f"TensorRT {engines['tensorrt']} for {engines['gpu'] or 'any RTX card'}"
            table.add_row("Engines", f"{name} on GPU {placement['device']}, by {built}")
        if "platform" in placement:
            table.add_row("Placement", f"{name} on the platform {placement['platform']}")
    table.add_row("Context", f"{summary['context']} tokens")
    table.add_row("Slots", str(summary["slots"]))
    table.add_row("Tree", "up to {nodes} nodes, depth {depth}".format(**summary["tree"]))
    table.add_row("Disk", readable_size(summary["disk_bytes"]))
    parts = ", ".join(f"{name} {readable_size(size)}" for name, size in summary["memory"].items())
    table.add_row("Memory", f"about {readable_size(summary['device_bytes'])}: {parts}")
    return table


def _graphs(summary: dict[str, Any]) -> Table:
    table = figure_table(["Graph", "Placement"], "Shapes", "ONNX", "Engine")
    for name, graph in summary["graphs"].items():
        sizes = [graph["onnx_bytes"], graph["engine_bytes"]]
        shown = [readable_size(size) if size else "-" for size in sizes]
        table.add_row(name, graph["placement"], str(graph["shapes"]), *shown)
    return table
