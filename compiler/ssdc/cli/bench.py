"""`ssdc bench`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, cast

import click
from rich.console import Console
from rich.table import Table

from ssdc.bench import report
from ssdc.bench.measure import Side, encode_for_each, measure_sides
from ssdc.bench.prompts import BUILT_IN, read_prompts
from ssdc.cli.bundles import METAVAR, bundles_for
from ssdc.cli.terminal import TerminalProgress, figure_table, json_option, print_json
from ssdc_runtime import ArgumentError, Generator, Result, names
from ssdc_runtime.bundle import platform_of, read_manifest
from ssdc_runtime.cli.options import device_options, ssd_options, verify_option
from ssdc_runtime.options import Options

_DEPTHS_SHOWN = 6
_table = partial(figure_table, ["Mode"])


def _parse_depths(context: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    try:
        return [int(part) for part in text.split(",")] if text else []
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 1,2,4") from None


@click.command()
@click.argument("bundle", metavar=f"{METAVAR}...", nargs=-1, required=True)
@click.option(
    "--prompts",
    "prompt_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Spec-Bench's JSON Lines, or text with one prompt a line.  [default: six of ours]",
)
@click.option("--max-tokens", type=click.IntRange(min=2), default=128, show_default=True)
@click.option("--temperature", type=float, default=0.0, show_default=True)
@verify_option
@click.option("--depths", callback=_parse_depths, help="Also try chains of these depths: 1,2,4.")
@click.option("--repeats", type=click.IntRange(min=1), default=1, show_default=True)
@device_options
@ssd_options
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw to this file.")
@json_option
def bench(
    bundle: Sequence[str],
    prompt_file: Path | None,
    depths: list[int],
    repeats: int,
    threads: int | None,
    draft_device: str | None,
    plot: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Time plain decoding, SD and SSD on one bundle or several, side by side.

    A recipe is built first. Several bundles are loaded together, and take turns at each prompt.
    Their speed-ups are over the first one's plain decoding.
    """
    if plot:
        from ssdc.bench import plot as plotting  # matplotlib is slow to import

        plotting.check_plot_path(plot)
    texts = read_prompts(prompt_file) if prompt_file else BUILT_IN
    folders = _by_label(bundles_for(bundle))
    manifests = {label: read_manifest(folder) for label, folder in folders.items()}
    # --depths and --draft-device are for those with a draft. If none has one, they are refused.
    drafting = {n for n, own in manifests.items() if names.DRAFT in own["models"]} or {*folders}
    generators = {
        label: Generator(folder, threads, draft_device=draft_device if label in drafting else None)
        for label, folder in folders.items()
    }
    progress = TerminalProgress()
    prompts = encode_for_each([*generators.values()], texts, progress)
    sides = {
        (label, mode): Side(generator, own * repeats, options)
        for (label, generator), own in zip(generators.items(), prompts, strict=True)
        for mode, options in _modes(manifests[label], flags, depths * (label in drafting)).items()
    }
    for (label, _), (generator, own, options) in sides.items() if bundle[1:] else ():
        try:
            generator.stream(own[0], **options).close()
        except ArgumentError as error:
            raise ValueError(f"{label}: {error}") from error
    results: dict[str, dict[str, list[Result]]] = {label: {} for label in folders}
    for (label, mode), runs in measure_sides(sides, progress).items():
        results[label][mode] = runs
    rows, warnings = report.compare(results), []
    for label, manifest in manifests.items():
        alone, shares = report.summarise(results[label]), _shares_device(manifest, draft_device)
        found = report.warnings(alone, manifest) + report.ssd_warnings(alone, shares_device=shares)
        warnings += [f"{label}: {warning}" if bundle[1:] else warning for warning in found]

    if as_json:
        rows_as_json = [asdict(row) for row in rows]
        print_json(
            {
                "prompts": len(prompts[0]),
                "options": flags,
                "modes": rows_as_json,
                "warnings": warnings,
            }
        )
    else:
        Console(highlight=False).print(_speeds(rows), "", _rounds(rows), *_ssd(rows))
    for warning in warnings:
        progress.note(f"Warning: {warning}")
    if plot:
        plotting.plot(rows, plot)


def _by_label(folders: Sequence[Path]) -> dict[str, Path]:
    """Their names, and where two are alike, also their places on the command line."""
    plain = [folder.resolve().name for folder in folders]
    labels = [f"{name} ({n})" if plain.count(name) > 1 else name for n, name in enumerate(plain, 1)]
    return dict(zip(labels, folders, strict=True))


def _modes(
    manifest: Mapping[str, Any], flags: dict[str, Any], depths: Sequence[int]
) -> dict[str, Options]:
    # Under coupling one seed gives every mode the same text. Under rejection it would only
    # switch the policy's timings off.
    ssd = cast(Options, flags | {"seed": None if flags["verify"] == "rejection" else 0})
    shared: Options = ssd | {"saguaro": None}
    modes: dict[str, Options] = {"plain": shared | {"mode": "plain"}, "sd": shared | {"mode": "sd"}}
    if manifest["tree"]["chain"] and names.DRAFT in manifest["models"]:
        modes["ssd"] = ssd | {"mode": "ssd"}
    return modes | {f"depth {depth}": shared | {"depth": depth} for depth in depths}


def _shares_device(manifest: Mapping[str, Any], draft_device: str | None) -> bool:
    devices = {
        name: "cpu" if platform_of(manifest, name) == "cpu" else str(placement["device"])
        for name, placement in manifest["placements"].items()
    }
    draft = draft_device.removeprefix("cuda:") if draft_device else devices.get(names.DRAFT)
    return any(draft == device for name, device in devices.items() if name.startswith(names.TARGET))


def _ssd(rows: Sequence[report.Row]) -> Iterator[Table | str]:
    for row in rows:
        if row.ssd:
            table = _table("Hit rate", "Target waits, a round", "Predicted speed-up", "Measured")
            table.add_row(
                row.label,
                "-" if row.ssd.hit_rate is None else f"{row.ssd.hit_rate:.0%}",
                f"{1000 * row.ssd.waiting_seconds:.1f} ms",
                f"{row.ssd.predicted_speedup:.2f}x",
                f"{row.speedup:.2f}x",
            )
            yield from ("", table)


def _speeds(rows: Sequence[report.Row]) -> Table:
    table = _table("Tokens/s", "First token", "Speed-up", "Among prompts", "Tokens a round")
    for row in rows:
        table.add_row(
            row.label,
            f"{row.tokens_per_second:.1f}",
            f"{1000 * row.first_token_seconds:.0f} ms",
            f"{row.speedup:.2f}x",
            f"{row.speedup_min:.2f} to {row.speedup_max:.2f}",
            f"{row.tokens_per_round:.2f}",
        )
    return table


def _rounds(rows: Sequence[report.Row]) -> Table:
    table = _table("Round", *(part.title() for part in rows[0].time_shares), "Accepted by depth")
    for row in rows:
        table.add_row(
            row.label,
            f"{1000 * row.round_seconds:.1f} ms",
            *(f"{share:.1%}" for share in row.time_shares.values()),
            " ".join(f"{share:.0%}" for share in row.acceptance_by_depth[:_DEPTHS_SHOWN]) or "-",
        )
    return table
