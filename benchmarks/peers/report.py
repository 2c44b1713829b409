"""The tables and the plot of compare.py."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, Any]]

_MODES = ("plain", "speculative")
_SPEEDS = {
    "greedy": "Speculative and greedy, tokens/s",
    "sampled": "Speculative at temperature 0.7, tokens/s",
}
_TIMES = {"first token": "First token after 512, seconds", "load": "Loading, seconds"}


def print_speeds(rows: Rows, divergences: Mapping[str, float]) -> None:
    print("| Engine | KL | Prompt | Plain | Speculative | Its best setting |")
    print("|---|--:|--:|--:|--:|---|")
    for row in rows:
        kl = divergences.get(row["engine"])
        _print_row(
            row["engine"],
            "not measured" if kl is None else f"{kl:.4f}",
            f"{row['prompt']:.0f}",
            *(f"{row[mode]:.1f} ({row[mode] / row['ours']['plain']:.2f}x)" for mode in _MODES),
            row["setting"],
        )
    leads = [
        (row["ours"]["speculative"] / row[mode], row["engine"], mode)
        for row in rows
        for mode in _MODES
        if row["is_peer"]
    ]
    if leads:
        lead, engine, mode = min(leads)
        print(f"\nOur speculative speed is {lead:.2f}x the fastest peer's ({engine}, {mode}).")
    print()


def print_progress(measures: Mapping[str, Mapping[str, float]]) -> None:
    print("| Measure | Earlier | Now | Times as fast |")
    print("|---|--:|--:|--:|")
    for name, title in (_SPEEDS | _TIMES).items():
        earlier, ours = measures[name]["earlier"], measures[name]["ours"]
        gain = ours / earlier if name in _SPEEDS else earlier / ours
        _print_row(title, f"{earlier:.3g}", f"{ours:.3g}", f"{gain:.2f}")


def draw(rows: Rows, path: Path) -> None:
    figure = Figure(figsize=(7.5, 0.8 + 0.6 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for offset, mode, colour in ((-0.2, "plain", "silver"), (0.2, "speculative", "steelblue")):
        places = [index + offset for index in range(len(rows))]
        ratios = [row[mode] / row["ours"]["plain"] for row in rows]
        bars = axes.barh(places, ratios, 0.38, label=mode, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(rows)), [row["engine"] for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Decoding speed, relative to plain ssdc")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")
