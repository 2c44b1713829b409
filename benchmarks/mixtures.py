"""Mixtures of experts at their published widths: a pass on a CPU, and a layer's engine."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import onnx
import yaml

import ssdc
from scale import GIB, watch_build
from scale_checkpoints import MIXTURES, write_checkpoint
from ssdc.bundle.summary import summarise
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest

_VOCABULARY = 256  # so that a few layers are not lost beside the head
_WIDTHS = (1, 2, 4, 8, 16)
_PROMPT = 200
_PRECISION = click.option("--precision", default="int8", show_default=True)
_WORK = click.option("--work", type=click.Path(path_type=Path), default="artifacts/mixtures")


def write_recipe(work: Path, model: str, layers: int, precision: str, platform: str) -> Path:
    """For a synthetic checkpoint, or for any other by its name."""
    work.mkdir(parents=True, exist_ok=True)
    name = model.rpartition("/")[2]
    if model in MIXTURES:
        model = name = f"{model}-{layers}"
        if not (work / name).exists():
            write_checkpoint(work / name, name.rpartition("-")[0], layers, _VOCABULARY)
    recipe = {"target": {"model": model, "precision": precision}, "platform": platform}
    path = work / f"{name}-{platform}-{precision}.yaml"
    path.write_text(yaml.safe_dump(recipe | {"context": 512}))
    return path


def active_bytes(bundle: Path) -> int:
    """Of the stored weights, those that a pass of one token reads."""
    graph = onnx.load(bundle / "target.onnx", load_external_data=False).graph
    sizes = {
        tensor.name: int(entry.value)
        for tensor in graph.initializer
        for entry in tensor.external_data
        if entry.key == "length"
    }
    total, chosen = 0, 0
    for node in graph.node:
        numbers = {attribute.name: attribute.i for attribute in node.attribute}
        chosen = numbers["count"] if node.op_type == "Route" else chosen
        if node.op_type.endswith("Product"):
            size = sum(sizes.get(name, 0) for name in node.input)
            total += size * chosen // numbers["experts"] if "experts" in numbers else size
    return total


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@click.argument("model", default="30b-a3b")
@click.option("--layers", default=4, show_default=True, help="Of a synthetic model.")
@click.option("--threads", default=2, show_default=True)
@click.option("--repeats", default=100, show_default=True)
@_PRECISION
@_WORK
def passes(model: str, layers: int, threads: int, repeats: int, precision: str, work: Path) -> None:
    """Times passes, in turn with merely reading as many bytes as one token's weights have."""
    recipe = write_recipe(work, model, layers, precision, "cpu")
    bundle = ssdc.build(recipe, recipe.with_suffix(""))
    generator, size, chance = (
        Generator(bundle, threads),
        active_bytes(bundle),
        np.random.default_rng(0),
    )
    stored = np.memmap(bundle / "target.data", np.uint8, "r")
    stored.max()  # which maps its pages
    prompt = chance.integers(_VOCABULARY, size=_PROMPT).tolist()
    seconds: dict[int, list[float]] = {width: [] for width in (0, *_WIDTHS)}
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(repeats):
            generator.logits(prompt)
            for width, times in seconds.items():
                root, *nodes = chance.choice(_VOCABULARY, width or 1, replace=False).tolist()
                first = chance.integers(len(stored) - size)
                parts = np.array_split(stored[first : first + size], threads)
                time.sleep(0.002)  # until the kernels' threads have stopped spinning
                start = time.perf_counter()
                if width:
                    generator.logits([*prompt, root], nodes, range(len(nodes)))
                else:
                    list(pool.map(np.max, parts))
                times.append(time.perf_counter() - start)
    reading, *medians = (statistics.median(times) for times in seconds.values())
    reads = read_manifest(bundle)["models"]["target"]["reads"]
    results = {
        "active_megabytes": size / 1e6,
        "reading_milliseconds": 1000 * reading,
        "pass_over_reading": {w: x / reading for w, x in zip(_WIDTHS, medians, strict=True)},
        "expected_from_weights": {width: reads[width - 1] / reads[0] for width in _WIDTHS},
    }
    click.echo(json.dumps(results, indent=2))


@main.command()
@click.argument("model", type=click.Choice(list(MIXTURES)))
@click.option("--layers", default=1, show_default=True)
@_PRECISION
@_WORK
def engines(model: str, layers: int, precision: str, work: Path) -> None:
    """Builds with TensorRT-RTX and no GPU, and compares the sizes with the plan."""
    recipe = write_recipe(work, model, layers, precision, "rtx").resolve()
    bundle = recipe.with_suffix("")
    plan, stages, real = ssdc.plan(recipe), watch_build(recipe, bundle), summarise(bundle)
    graphs = [graph for name, graph in real["graphs"].items() if name.startswith("target")]
    results = {
        "stages": stages,
        "planned_peak_gib": {key: plan[f"{key}_peak_bytes"] / GIB for key in ("export", "host")},
        "engine_over_weights": max(g["engine_bytes"] / g["onnx_bytes"] for g in graphs),
        "planned_over_real": plan["memory"]["weights"] / real["memory"]["weights"],
    }
    click.echo(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
