"""Speculative speculative decoding on SmolLM2 1.7B + 135M, greedily.

`hits` compares the fan-outs of chains, at depth 4 with 24 guesses.
`overlap` times SSD on one core each beside SD on one and on two.
`simulated` slows both backends to the paper's proportions, and compares the loop with its formula.
"""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import click

import ssdc
from peers.ours import RECIPE
from ssdc.bench import report
from ssdc.bench.measure import encode_prompts, in_turn
from ssdc.bench.prompts import BUILT_IN, read_prompts
from ssdc.progress import Progress
from ssdc_runtime import Generator, Result
from ssdc_runtime._core import Call
from ssdc_runtime.backends.cores import PinnedBackend
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from ssdc_runtime.options import Options

DEPTH = 4
SSD: Options = {"mode": "ssd", "depth": DEPTH, "guesses": 24, "fallback": "redraft"}
FAN_OUTS: tuple[Literal["uniform", "geometric", "likeliest"], ...] = (
    "uniform",
    "geometric",
    "likeliest",
)
CHAIN_COST = 0.5  # of a target pass, in the paper
PASS_SECONDS = 0.8  # longer than any real pass here, so that the clock sets each one's time

Side = tuple[Generator, Options]


@dataclass(frozen=True)
class Bench:
    bundle: Path
    texts: Sequence[str]
    limit: int

    def interleave(self, sides: dict[str, Side]) -> dict[str, list[Result]]:
        names = list(sides)
        results: dict[str, list[Result]] = {name: [] for name in names}
        for index, prompt in enumerate(encode_prompts(sides[names[0]][0], self.texts, Progress())):
            for name in in_turn(names, index):
                generator, options = sides[name]
                limited: Options = {"max_tokens": self.limit}
                results[name].append(generator.generate(prompt, **limited | options))
        return results


def hits(bench: Bench) -> None:
    generator = Generator(bench.bundle, draft_device=f"cpu:{max(os.sched_getaffinity(0))}")
    sides: dict[str, Side] = {name: (generator, SSD | {"fan_out": name}) for name in FAN_OUTS}
    for name, runs in bench.interleave(sides).items():
        found = sum(run.stats.cache_hits for run in runs)
        rounds = found + sum(run.stats.cache_misses for run in runs)
        print(f"{name}: hit rate {found / rounds:.3f} in {rounds} rounds", flush=True)


def overlap(bench: Bench) -> None:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    one, two = (
        Generator(bench.bundle, backend=PinnedBackend(c)) for c in ([first], [first, second])
    )
    apart = Generator(
        bench.bundle, backend={"target": PinnedBackend([first]), "draft": PinnedBackend([second])}
    )
    results = bench.interleave(
        {
            "plain, one core": (one, {"mode": "plain"}),
            "sd, one core": (one, {}),
            "sd, two cores": (two, {}),
            "ssd, chains": (apart, SSD | {"fallback": "auto"}),
            "ssd": (apart, {"mode": "ssd"}),
        }
    )
    for row in report.summarise(results):
        print(
            f"{row.mode}: {row.speedup:.2f}x, {row.tokens_per_second:.1f} tokens/s, "
            f"{row.tokens_per_round:.2f} tokens in a round of {1000 * row.round_seconds:.0f} ms, "
            f"{row.time_shares['draft']:.0%} of it the draft's {row.ssd or ''}",
            flush=True,
        )


class SlowedBackend(OnnxRuntimeBackend):
    """A model's pass, with the step that reads its logits, takes `seconds` whatever its width."""

    def __init__(self) -> None:
        super().__init__(threads=1)
        self.seconds = 0.0
        self.overruns = 0
        self._graphs: dict[int, str] = {}
        self._started = 0.0

    def prepare(self, calls: Sequence[Call]) -> int:
        step = super().prepare(calls)
        self._graphs[step] = calls[0].graph
        return step

    def run(self, step: int) -> None:
        if self._graphs[step] in ("target", "draft"):
            self._started = time.perf_counter()
        super().run(step)
        if self._graphs[step].startswith(("verify", "propose")):
            left = self._started + self.seconds - time.perf_counter()
            self.overruns += left < 0
            time.sleep(max(0, left))


def simulated(bench: Bench) -> None:
    target, draft = SlowedBackend(), SlowedBackend()
    generator = Generator(bench.bundle, backend={"target": target, "draft": draft})
    target.seconds, draft.seconds = PASS_SECONDS, PASS_SECONDS * CHAIN_COST / DEPTH
    runs = bench.interleave({"ssd": (generator, SSD)})["ssd"]
    rounds = sum(run.stats.rounds for run in runs)
    hit_rate = sum(run.stats.cache_hits for run in runs) / rounds  # a first round is a miss here
    tokens = sum(len(run.tokens) - 1 for run in runs) / rounds
    formula = tokens / (hit_rate * max(1, CHAIN_COST) + (1 - hit_rate) * (1 + CHAIN_COST))
    measured = report.decode_speed(runs) * PASS_SECONDS
    print(
        f"simulated: {measured:.3f}x plain, and {formula:.3f}x by the formula, a ratio of "
        f"{measured / formula:.3f}; {hit_rate:.3f} of {rounds} rounds were hits, with {tokens:.2f} "
        f"tokens a round; {draft.overruns} passes of the draft took longer than their time"
    )


STAGES: dict[str, Callable[[Bench], None]] = {
    "hits": hits,
    "overlap": overlap,
    "simulated": simulated,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(STAGES)))
@click.option("--prompts", "prompt_file", type=click.Path(exists=True, path_type=Path))
@click.option("--every", default=1, type=click.IntRange(1), help="Use every nth prompt.")
@click.option("--max-tokens", "limit", default=64, show_default=True)
@click.option(
    "--work", type=click.Path(path_type=Path), default="artifacts/benchmarks", show_default=True
)
def main(
    names: Sequence[str], prompt_file: Path | None, every: int, limit: int, work: Path
) -> None:
    texts = read_prompts(prompt_file) if prompt_file else BUILT_IN
    bench = Bench(ssdc.build(RECIPE, work / "pair"), texts[::every], limit)
    for name in names or STAGES:
        STAGES[name](bench)


if __name__ == "__main__":
    main()
