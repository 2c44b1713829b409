"""A few layers of Qwen3.5 and others at their published widths: a CPU's pass, and the engines."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import yaml

import ssdc
from hybrid_checkpoints import MODELS, write_pair
from scale import watch_build
from ssdc.bundle.summary import summarise
from ssdc_runtime import Generator

_VOCABULARY = 4096  # so that a few layers are not lost beside the head
_WIDTHS = (1, 2, 4, 8, 16)
_PROMPT = 200
_MODEL = click.argument("model", type=click.Choice(list(MODELS)))
_PRECISION = click.option("--precision", default="int8", show_default=True)
_WORK = click.option("--work", type=click.Path(path_type=Path), default="artifacts/hybrids")


def write_recipe(work: Path, model: str, precision: str, **settings: Any) -> Path:
    folder = (work / model).resolve()
    if not (section := folder / "draft.json").exists():
        section.write_text(json.dumps(write_pair(folder, model, _VOCABULARY)))
    draft = json.loads(section.read_text())
    recipe = {"target": {"model": "target", "precision": precision}} | settings
    path = folder / f"{settings['platform']}-{precision}.yaml"
    path.write_text(yaml.safe_dump({"draft": draft and draft | {"precision": precision}} | recipe))
    return path


@click.group(help=__doc__)
def main() -> None: ...


@main.command()
@_MODEL
@click.option("--threads", default=2, show_default=True)
@click.option("--repeats", default=100, show_default=True)
@_PRECISION
@_WORK
def passes(model: str, threads: int, repeats: int, precision: str, work: Path) -> None:
    """Times trees of several widths in turn, each after one of which half was accepted."""
    recipe = write_recipe(work, model, precision, platform="cpu", context=512, draft=None)
    generator = Generator(ssdc.build(recipe, recipe.with_suffix("")), threads)
    chance = np.random.default_rng(0)
    seconds: dict[int, list[float]] = {width: [] for width in _WIDTHS}
    for _ in range(repeats):
        text = chance.integers(_VOCABULARY, size=_PROMPT).tolist()
        for width, times in seconds.items():
            for _ in range(2):  # the second pass folds what the first left
                root, *nodes = chance.choice(_VOCABULARY, width, replace=False).tolist()
                parents = [index - index % 2 for index in range(len(nodes))]  # pairs of siblings
                start = time.perf_counter()
                generator.logits([*text, root], nodes, parents)
                elapsed = time.perf_counter() - start
                text += [root, *nodes[1::2], *nodes[-1:]]
            times.append(elapsed)
    medians = {width: statistics.median(times) for width, times in seconds.items()}
    results = {
        "one_token_milliseconds": 1000 * medians[1],
        "over_one_token": {width: median / medians[1] for width, median in medians.items()},
    }
    click.echo(json.dumps(results, indent=2))


@main.command()
@_MODEL
@click.option("--context", default=4096, show_default=True)
@click.option("--attention", default="auto", show_default=True)
@_PRECISION
@_WORK
def engines(model: str, context: int, attention: str, precision: str, work: Path) -> None:
    """Builds them and the model's drafter with TensorRT-RTX and no GPU."""
    settings = {"context": context, "attention": attention, "speculation": {"depth": 3, "nodes": 7}}
    if not model.startswith(("qwen", "gemma-4")):  # it has no drafter of its own
        del settings["speculation"]
    recipe = write_recipe(work, model, precision, platform="rtx", **settings)
    bundle = recipe.with_suffix("")
    plan, stages, real = ssdc.plan(recipe), watch_build(recipe, bundle), summarise(bundle)
    planned = {part: plan["memory"][part] / real["memory"][part] for part in ("weights", "caches")}
    click.echo(json.dumps({"stages": stages, "planned_over_real": planned}, indent=2))


if __name__ == "__main__":
    main()
