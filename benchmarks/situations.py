"""Speculation against our own plain decoding, in the situations that users meet.

Each figure is a ratio of decoding speeds within one interleaved run, on SmolLM2 1.7B.
"""

import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import torch
import transformers
import yaml

import ssdc
from peers.peer import CONTEXT, DRAFT, TARGET, checkpoint
from ssdc.bench import report
from ssdc.bench.measure import encode_prompts, generate_afresh, measure
from ssdc.bench.prompts import BUILT_IN, read_prompts
from ssdc.progress import Progress
from ssdc_runtime import Generator, Result
from ssdc_runtime.options import Options

_PASSAGES = (
    "The ferry leaves the north quay at a quarter past seven and calls at three islands before "
    "noon. In winter the crossing to the outer island is often cancelled, so its shop keeps a "
    "month of flour, lamp oil and coffee in the cellar. Visitors who mean to stay overnight should "
    "write to the harbour office, which holds the keys to both cottages and knows when the tide "
    "allows a landing.",
    "Our society was founded by eleven gardeners who shared a single wheelbarrow. It now rents "
    "ninety plots behind the old brickworks, runs a seed exchange every February, and lends tools "
    "to anyone who promises to clean them. New members pay half the fee in their first year, and "
    "are asked to spend two Saturdays mending fences or turning the compost heaps by the gate.",
)


@dataclass(frozen=True)
class Bench:
    work: Path
    threads: int
    texts: Sequence[str]
    limit: int

    def load(
        self, name: str, precision: str = "int8", draft: str | None = DRAFT, context: int = CONTEXT
    ) -> Generator:
        recipe: dict[str, Any] = {"target": {"model": TARGET, "precision": precision}}
        if draft:
            recipe["draft"] = {"model": draft, "precision": "int8"}
        path = self.work / f"{name}.yaml"
        path.write_text(yaml.safe_dump(recipe | {"context": context, "platform": "cpu"}))
        return Generator(ssdc.build(path, self.work / name), self.threads)

    def compare(self, generator: Generator, options: Options, texts: Sequence[str] = ()) -> str:
        shared: Options = {"max_tokens": self.limit, "seed": 0}
        modes: dict[str, Options] = {
            "plain": shared | options | {"mode": "plain"},
            "sd": shared | options,
        }
        results = measure(
            generator, encode_prompts(generator, texts or self.texts, Progress()), modes, Progress()
        )
        plain, row = report.summarise(results)
        late = _speed_from_first_token(results["sd"]) / _speed_from_first_token(results["plain"])
        shares = ", ".join(f"{part} {share:.1%}" for part, share in row.time_shares.items())
        return (
            f"{row.speedup:.2f}x ({row.speedup_min:.2f} to {row.speedup_max:.2f} among prompts; "
            f"{late:.2f}x with the draft's prompt pass), "
            f"plain {plain.tokens_per_second:.1f} tokens/s, {row.tokens_per_round:.2f} tokens "
            f"in a round of {1000 * row.round_seconds:.0f} ms: {shares}"
        )


def _speed_from_first_token(runs: Sequence[Result]) -> float:
    stats = [run.stats for run in runs]
    seconds = sum(s.prefill_seconds - s.first_token_seconds + s.decode_seconds for s in stats)
    return sum(len(run.tokens) - 1 for run in runs) / seconds


def useless_draft(bench: Bench) -> str:
    """The draft's own layers with a shuffled vocabulary: as slow, as confident, and wrong."""
    folder = bench.work / "useless-checkpoint"
    if not (folder / "tokenizer.json").exists():
        model = transformers.AutoModelForCausalLM.from_pretrained(DRAFT)
        head = model.lm_head.weight.detach()
        order = torch.randperm(len(head), generator=torch.Generator().manual_seed(0))
        model.lm_head.weight = torch.nn.Parameter(head[order])
        model.config.tie_word_embeddings = False
        model.save_pretrained(folder)
        shutil.copyfile(Path(checkpoint(DRAFT), "tokenizer.json"), folder / "tokenizer.json")
    return bench.compare(bench.load("useless", draft=folder.name), {})


def copying(bench: Bench) -> str:
    texts = [f"Repeat this text exactly, word for word:\n\n{passage}" for passage in _PASSAGES]
    return bench.compare(bench.load("pair"), {"max_tokens": 64}, texts * 2)


def long_context(bench: Bench) -> str:
    generators = [bench.load(f"context-{size}", context=size) for size in (512, 8192)]
    prompts = encode_prompts(generators[0], BUILT_IN[:3], Progress())
    ratios = []
    modes: list[Options] = [{"mode": "plain"}, {"mode": "sd"}]
    for mode in modes:
        runs: list[list[Result]] = [[], []]
        for index, prompt in enumerate(prompts * 2):
            for side in (index % 2, 1 - index % 2):
                runs[side].append(
                    generate_afresh(generators[side], prompt, mode | {"max_tokens": 40})
                )
        ratios.append(
            f"{mode['mode']} {report.decode_speed(runs[0]) / report.decode_speed(runs[1]):.2f}x"
        )
    return f"time a token at 8192 over that at 512: {', '.join(ratios)}"


def one_text(bench: Bench) -> str:
    """Whether the mode changes any token, or any bit of a log-probability."""
    shared, changed = bench.load("pair"), 0
    apart = Generator(bench.work / "pair", 1, draft_device="cpu")
    prompts = encode_prompts(shared, bench.texts, Progress())
    ways: list[Options] = [{}, {"temperature": 0.7, "seed": 1}]
    modes: list[tuple[Generator, Options]] = [
        (shared, {"mode": "plain"}),
        (shared, {"mode": "sd"}),
        (apart, {"mode": "ssd"}),
    ]
    common: Options = {"max_tokens": bench.limit, "logprobs": 5}
    for prompt in prompts:
        runs = [[g.generate(prompt, **common | way | mode) for g, mode in modes] for way in ways]
        changed += any(
            (other.tokens, other.logprobs) != (plain.tokens, plain.logprobs)
            for plain, *others in runs
            for other in others
        )
    return f"{changed} of {len(prompts)} prompts differ between plain, SD and SSD, greedy or seeded"


def pass_costs(bench: Bench) -> str:
    """What bounds every other figure: the time of a pass, and that of reading its weights."""
    generator, prompt = bench.load("pair"), list(range(100, 300))
    passes = [("draft", 1), *(("target", width) for width in (1, 2, 4, 8, 12, 16, 32))]
    jobs: dict[str, Callable[[], object]] = {
        f"{role} {width}": partial(
            generator.logits, prompt, prompt[: width - 1], [0] * (width - 1), role=role
        )
        for role, width in passes
    }
    jobs["reading the target's weights"] = _weight_reader(bench.work / "pair", bench.threads)
    jobs["reading them again"] = jobs["reading the target's weights"]  # with warm page tables
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for name, job in [*jobs.items()] * 21:
        start = time.perf_counter()
        job()
        seconds[name].append(time.perf_counter() - start)
    return ", ".join(f"{name}: {1000 * statistics.median(t):.1f} ms" for name, t in seconds.items())


def _weight_reader(bundle: Path, threads: int) -> Callable[[], object]:
    """Reads the mapped file, but for the embedding at its start, of which a pass needs a row."""
    graph = onnx.load(bundle / "target.onnx", load_external_data=False).graph
    table = next(tensor for tensor in graph.initializer if tensor.external_data)
    skipped = onnx.external_data_helper.ExternalDataInfo(table).length or 0
    weights = np.memmap(bundle / "target.data", np.uint8, "r", skipped)
    parts, pool = np.array_split(weights, threads), ThreadPoolExecutor(threads)
    return lambda: list(pool.map(np.max, parts))


SITUATIONS: dict[str, Callable[[Bench], str]] = {
    "greedy": lambda bench: bench.compare(bench.load("pair"), {}),
    "sampled": lambda bench: bench.compare(bench.load("pair"), {"temperature": 0.7}),
    "fp32": lambda bench: bench.compare(bench.load("fp32", "fp32"), {}),
    "useless-draft": useless_draft,
    "copying": copying,
    "context": long_context,
    "one-text": one_text,
    "passes": pass_costs,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SITUATIONS)))
@click.option("--prompts", "prompt_file", type=click.Path(exists=True, path_type=Path))
@click.option("--max-tokens", "limit", default=64, show_default=True)
@click.option("--threads", default=2, show_default=True)
@click.option(
    "--work", type=click.Path(path_type=Path), default="artifacts/benchmarks", show_default=True
)
def main(
    names: Sequence[str], prompt_file: Path | None, limit: int, threads: int, work: Path
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    bench = Bench(work, threads, read_prompts(prompt_file) if prompt_file else BUILT_IN, limit)
    for name in names or SITUATIONS:
        print(f"{name}: {SITUATIONS[name](bench)}", flush=True)


if __name__ == "__main__":
    main()
