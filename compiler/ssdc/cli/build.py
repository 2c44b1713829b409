"""`ssdc build`."""

import shlex
from pathlib import Path
from typing import Any, get_args

import click

from ssdc import pipeline
from ssdc.bundle.summary import summarise
from ssdc.calibration.job import readable_time
from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc.errors import BuildError
from ssdc.recipe import PlatformName
from ssdc_runtime import DeviceError
from ssdc_runtime.cli.options import PATH, output_option
from ssdc_runtime.machine import require_gpus
from ssdc_runtime.placements import bundle_placements
from ssdc_runtime.sizes import readable_size


@click.command()
@click.argument("source", metavar="RECIPE|BUNDLE", type=PATH)
@output_option(help="The bundle's folder.  [default: artifacts/<recipe name>]")
@click.option(
    "--platform", type=click.Choice(get_args(PlatformName)), help="Instead of the recipe's."
)
@click.option("--dry-run", is_flag=True, help="Show the memory plan, and build nothing.")
@click.option(
    "--memory", metavar="SIZE", help="Of each device, such as 64GiB.  [default: as found]"
)
@click.option("--force", is_flag=True, help="Reuse nothing from an earlier build.")
@click.option("--no-check", is_flag=True, help="Do not end with `ssdc check` on a GPU.")
@json_option
def build(
    source: Path, dry_run: bool, force: bool, no_check: bool, as_json: bool, **settings: Any
) -> None:
    """Compile RECIPE into a bundle, or build the engines of BUNDLE. Prints the bundle's folder."""
    progress = TerminalProgress()
    if dry_run:
        if source.is_dir():
            raise click.UsageError("--dry-run plans a recipe; `ssdc inspect` describes a bundle")
        _show_plan(pipeline.plan(source, progress=progress, **settings), as_json)
        return
    bundle = pipeline.build(source, force=force, check=not no_check, progress=progress, **settings)
    summary = summarise(bundle)
    if advice := _next_step(bundle, summary):
        progress.note(advice)
    if as_json:
        print_json(summary)
    else:
        click.echo(bundle)


def _next_step(bundle: Path, summary: dict[str, Any]) -> str | None:
    placements = bundle_placements(summary)
    try:
        require_gpus(placements)
    except DeviceError as error:
        unbuilt = any(
            place.platform.engines and "engines" not in summary["placements"][name]
            for name, place in placements.items()
        )
        done, command = (
            ("No engine was built", "build") if unbuilt else ("Nothing was run", "check")
        )
        named = shlex.quote(str(bundle))
        return (
            f"{done}, because {error}.\n"
            f"Copy it to the device, and there run: ssdc {command} {named}\n"
            f"Or, if it has the runtime alone: ssdc-runtime build {named}"
        )
    return None


def _show_plan(plan: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(plan)
    else:
        for label, value in _plan_rows(plan):
            click.echo(f"{label:<12}{value}")
        if plan["advice"]:
            click.echo(plan["advice"], err=True)
    for problem in plan["host_problems"]:
        click.echo(f"It cannot be built here: {problem}", err=True)
    if not plan["fits"]:
        raise BuildError(plan["problem"])


def _describe_model(model: dict[str, Any]) -> str:
    is_mixture = model["active_parameters"] < model["parameters"]
    active = " ({active_parameters:,} for each token)" if is_mixture else ""
    cache = ", {cache} cache" if model["cache"] else ""
    return ("{name}, {parameters:,} parameters" + active + ", {precision}" + cache).format(**model)


def _describe_calibration(role: str, needs: dict[str, int]) -> str:
    return (
        f"{role}, about {readable_time(needs['seconds'])} on this machine's CPU, and "
        f"{readable_size(needs['disk_bytes'])} more disk"
    )


def _plan_rows(plan: dict[str, Any]) -> list[tuple[str, str]]:
    limits = {name: f" of {readable_size(limit)}" for name, limit in plan["limits"].items()}
    return [
        ("Platform", plan["platform"]),
        *((role.title(), _describe_model(model)) for role, model in plan["models"].items()),
        ("Context", f"{plan['context']} tokens"),
        *((part.title(), readable_size(size)) for part, size in plan["memory"].items()),
        *(
            (f"Device {n}", readable_size(size) + limits.get(n, ""))
            for n, size in plan["devices"].items()
        ),
        ("Download", readable_size(plan["download_bytes"])),
        ("Disk", readable_size(plan["disk_bytes"])),
        *(("Calibration", _describe_calibration(*pair)) for pair in plan["calibration"].items()),
        ("Build host", f"about {readable_size(plan['host_peak_bytes'])} at its peak"),
    ]
