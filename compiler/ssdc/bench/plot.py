"""A benchmark as a picture."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ssdc.bench.report import Row


def check_plot_path(path: Path) -> None:
    """Called before measuring, so that a mistake costs no run."""
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix.lower().removeprefix(".") not in formats:
        raise ValueError(f"cannot plot to {path}: its name must end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise ValueError(f"cannot plot to {path}: the folder {path.parent} does not exist")


def plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(10, 1.6 + 0.45 * len(rows)), layout="constrained")
    speed, time = figure.subplots(1, 2, sharey=True)
    modes = [row.label for row in rows]

    spread = [
        [max(0, row.speedup - row.speedup_min) for row in rows],
        [max(0, row.speedup_max - row.speedup) for row in rows],
    ]
    speed.barh(modes, [row.speedup for row in rows], xerr=spread, color="lightsteelblue")
    for index, row in enumerate(rows):
        speed.text(
            0.02, index, f"{row.speedup:.2f}x, {row.tokens_per_second:.1f} tokens/s", va="center"
        )
    speed.set_xlabel("Speed-up over plain, and its range among the prompts")
    speed.invert_yaxis()

    ends = [0.0] * len(rows)
    for part in rows[0].time_shares:
        lengths = [1000 * row.round_seconds * row.time_shares[part] for row in rows]
        time.barh(modes, lengths, left=ends, label=part)
        ends = [end + length for end, length in zip(ends, lengths, strict=True)]
    time.set_xlabel("Milliseconds a round")
    figure.legend(loc="outside right center")
    figure.savefig(path)
