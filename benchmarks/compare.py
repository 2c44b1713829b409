"""Measure ssdc beside llama.cpp, onnxruntime-genai and transformers, on SmolLM2 1.7B + 135M.

It needs the `benchmark` extra, CMake, about 20 GiB of memory, and a machine that is doing nothing
else. Each stage keeps its results in the work folder, so one can be run again by itself.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from matplotlib.figure import Figure

from accuracy import mean_kl
from peers.genai import GenAi
from peers.llama_server import LlamaCpp
from peers.ours import Ours
from peers.peer import PLAIN, Generate, Peer, Timing
from peers.pytorch import Transformers
from ssdc.bench.measure import encode_prompts, in_turn
from ssdc.bench.prompts import BUILT_IN, read_prompts
from ssdc.progress import Progress

STAGES = ("accuracy", "settings", "speed")
_TUNING_TOKENS = 40
_SLOW_STRIDE = 6  # transformers runs every sixth prompt


def measure_accuracy(
    ours: Ours, peers: Sequence[Peer], reference: Peer, prompts: list[list[int]], limit: int
) -> dict[str, float]:
    generator = ours.generator()
    examples = [(p, generator.generate(p, max_tokens=limit).tokens) for p in prompts]
    expected = list(reference.logits(examples))
    return {reference.name: 0.0} | {
        peer.name: mean_kl(expected, peer.logits(examples)) for peer in (ours, *peers)
    }


def best_setting(peer: Peer, prompts: list[list[int]]) -> str:
    if len(peer.speculative_settings) == 1:
        return peer.speculative_settings[0]
    with ExitStack() as stack:
        engines = {name: stack.enter_context(peer.open(name)) for name in peer.speculative_settings}
        timings = interleave(engines, prompts, _TUNING_TOKENS)
    speeds = {name: decode_speed(runs) for name, runs in timings.items()}
    print(peer.name, speeds, file=sys.stderr)
    return max(speeds, key=speeds.__getitem__)


def measure_speed(
    ours: Peer,
    peers: Sequence[Peer],
    settings: Mapping[str, str],
    prompts: list[list[int]],
    limit: int,
) -> list[dict[str, Any]]:
    """A row for each peer, with ratios to our own plain decoding in the same run."""
    with ExitStack() as stack:
        engines = {f"{ours.name}|{PLAIN}": stack.enter_context(ours.open(PLAIN))}
        for peer in peers:
            for setting in (PLAIN, settings[peer.name]):
                engines[f"{peer.name}|{setting}"] = stack.enter_context(peer.open(setting))
        timings = interleave(engines, prompts, limit)
    baseline = decode_speed(timings[f"{ours.name}|{PLAIN}"])
    rows = []
    for peer in peers:
        plain, fast = (timings[f"{peer.name}|{name}"] for name in (PLAIN, settings[peer.name]))
        rows.append(
            {
                "engine": peer.name,
                "setting": settings[peer.name],
                "prompt": sum(t.prompt_tokens for t in plain)
                / sum(t.prompt_seconds for t in plain),
                "plain": decode_speed(plain),
                "speculative": decode_speed(fast),
                "baseline": baseline,
            }
        )
    return rows


def interleave(
    engines: Mapping[str, Generate], prompts: list[list[int]], limit: int
) -> dict[str, list[Timing]]:
    names = list(engines)
    timings: dict[str, list[Timing]] = {name: [] for name in names}
    for generate in engines.values():
        generate(prompts[0][-8:], 4)  # to warm up
    for index, prompt in enumerate(prompts):
        print(f"Prompt {index + 1} of {len(prompts)}", file=sys.stderr)
        for name in in_turn(names, index):
            timings[name].append(engines[name](prompt, limit))
    return timings


def decode_speed(runs: Sequence[Timing]) -> float:
    return sum(run.decoded_tokens for run in runs) / sum(run.decode_seconds for run in runs)


def print_table(results: Mapping[str, Any]) -> None:
    print("| Engine | KL | Prompt | Plain | Speculative | Its best setting |")
    print("|---|--:|--:|--:|--:|---|")
    for row in results["speed"]:
        speeds = (
            f"{row[m]:.1f} ({row[m] / row['baseline']:.2f}x)" for m in ("plain", "speculative")
        )
        cells = (
            row["engine"],
            f"{results['accuracy'][row['engine']]:.4f}",
            f"{row['prompt']:.0f}",
            *speeds,
            row["setting"],
        )
        print("|", " | ".join(cells), "|")


def draw(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for offset, mode, colour in ((-0.2, "plain", "silver"), (0.2, "speculative", "steelblue")):
        places = [index + offset for index in range(len(rows))]
        bars = axes.barh(
            places, [row[mode] / row["baseline"] for row in rows], 0.38, label=mode, color=colour
        )
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(rows)), [row["engine"] for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Decoding speed, relative to plain ssdc")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.option("--prompts", "prompt_file", type=click.Path(exists=True, path_type=Path))
@click.option("--max-tokens", "limit", default=64, show_default=True)
@click.option("--threads", default=2, show_default=True)
@click.option(
    "--work", type=click.Path(path_type=Path), default="artifacts/benchmarks", show_default=True
)
@click.option("--stage", "stages", type=click.Choice(STAGES), multiple=True, default=STAGES)
@click.option("--plot", type=click.Path(path_type=Path))
def main(
    prompt_file: Path | None,
    limit: int,
    threads: int,
    work: Path,
    stages: Sequence[str],
    plot: Path | None,
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    ours, slow = Ours(work.resolve(), threads), Transformers(work.resolve(), threads)
    quick = [LlamaCpp(work.resolve(), threads), GenAi(work.resolve(), threads)]
    for peer in (ours, *quick, slow):
        peer.prepare()
    prompts = encode_prompts(
        ours.generator(), read_prompts(prompt_file) if prompt_file else BUILT_IN, Progress()
    )
    few = prompts[1::_SLOW_STRIDE] or prompts

    store = work / "results.json"
    results = json.loads(store.read_text()) if store.exists() else {}
    for stage in (stage for stage in STAGES if stage in stages):
        if stage == "accuracy":
            results[stage] = measure_accuracy(ours, quick, slow, prompts, limit)
        elif stage == "settings":
            results[stage] = {peer.name: best_setting(peer, few) for peer in (ours, *quick, slow)}
        else:  # in two runs, because memory does not hold them all
            results[stage] = measure_speed(
                ours, [ours, *quick], results["settings"], prompts, limit
            )
            results[stage] += measure_speed(ours, [slow], results["settings"], few, limit)
        print(stage, results[stage], file=sys.stderr)
        store.write_text(json.dumps(results, indent=1))
    if results.keys() >= set(STAGES):
        print_table(results)
        if plot:
            draw(results["speed"], plot)


if __name__ == "__main__":
    main()
