"""Builds full-width models with TensorRT-RTX and no GPU, and compares the sizes with the plan.

    python benchmarks/scale.py 8b
    python benchmarks/scale.py 70b --layers 16

`70b` is recipes/llama70b-8b.yaml, by default with as many target layers as the disk holds. `8b` is
that recipe's draft in int4, alone. Linux only. Exits with 1 if a bound is broken.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import yaml

import ssdc
from scale_checkpoints import SIZES, write_checkpoint
from ssdc.bundle.summary import summarise
from ssdc.recipe import read_recipe
from ssdc_runtime.bundle import probe_file
from ssdc_runtime.store.staging import partial_folder

GIB = 1 << 30
RECIPE = Path(__file__).parents[1] / "recipes/llama70b-8b.yaml"
FIXED_DISK, LAYER_DISK = 26 * GIB, GIB  # for `70b`: checkpoints, graphs and engines


def write_recipe(folder: Path, size: str, layers: int | None) -> Path:
    recipe = yaml.safe_load(RECIPE.read_text()) | {"platform": "rtx"}
    if size == "8b":
        del recipe["draft"]
    for role, model, count in (("target", size, layers), ("draft", "8b", None)):
        if role in recipe:
            write_checkpoint(folder / role, model, count)
            recipe[role]["model"] = role
    (folder / "scale.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "scale.yaml"


def watch_build(recipe: Path, bundle: Path) -> dict[str, dict[str, float]]:
    """Seconds and peak anonymous memory of each stage, sampled 50 times a second."""
    *_, last_role = read_recipe(recipe).models
    exported = partial_folder(bundle) / probe_file(last_role)  # the export's last file
    stages = {name: {"seconds": 0.0, "peak_gib": 0.0} for name in ("export", "engines")}
    command = [sys.executable, "-m", "ssdc", "build", str(recipe), "-o", str(bundle)]
    stage, then = stages["export"], time.monotonic()
    with subprocess.Popen(command, stdout=sys.stderr) as build:
        while build.poll() is None:
            if exported.exists():
                stage = stages["engines"]
            status = Path(f"/proc/{build.pid}/status").read_text().partition("RssAnon:")[2]
            stage["peak_gib"] = max(stage["peak_gib"], int((status or "0").split()[0]) / (1 << 20))
            time.sleep(0.02)
            stage["seconds"] += (now := time.monotonic()) - then
            then = now
    if build.returncode:
        raise click.ClickException(f"the build ended with status {build.returncode}")
    return stages


@click.command(help=__doc__)
@click.argument("size", type=click.Choice(["8b", "70b"]))
@click.option("--layers", type=click.IntRange(min=1), help="Of the target.")
@click.option("--folder", type=click.Path(path_type=Path), default=".", help="For scratch files.")
def main(size: str, layers: int | None, folder: Path) -> None:
    if size == "70b" and not layers:
        room = (shutil.disk_usage(folder).free - FIXED_DISK) // LAYER_DISK
        layers = max(1, min(SIZES[size][2], room))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        recipe = write_recipe(Path(scratch).resolve(), size, layers)
        bundle = recipe.with_name("bundle")
        plan, stages, real = ssdc.plan(recipe), watch_build(recipe, bundle), summarise(bundle)
    growth = {
        name: graph["engine_bytes"] / graph["onnx_bytes"]
        for name, graph in real["graphs"].items()
        if name.startswith(("target", "draft"))
    }
    planned = {part: plan["memory"][part] / real["memory"][part] for part in ("weights", "caches")}
    planned |= {key: plan[key] / real[key] for key in ("device_bytes", "disk_bytes")}
    bounds = {
        "export under 6 GiB": stages["export"]["peak_gib"] < 6,
        "engine build under 16 GiB": stages["engines"]["peak_gib"] < 16,
        "engines at most 1.2 times their weights": max(growth.values()) <= 1.2,
        "plan within 10%": all(abs(ratio - 1) <= 0.1 for ratio in planned.values()),
    }
    results = {
        "target_layers": layers or SIZES[size][2],
        "stages": stages,
        "planned_peak_gib": {key: plan[f"{key}_peak_bytes"] / GIB for key in ("export", "host")},
        "engines_gib": real["memory"]["weights"] / GIB,
        "engine_over_weights": growth,
        "planned_over_real": planned,
        "bounds": bounds,
    }
    click.echo(json.dumps(results, indent=2))
    sys.exit(not all(bounds.values()))


if __name__ == "__main__":
    main()
