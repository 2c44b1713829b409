"""Measure ssdc beside llama.cpp, onnxruntime-genai and OpenVINO GenAI, on SmolLM2 1.7B + 135M.

It needs the `benchmark` extra, CMake, about 20 GiB of memory, and a machine that is doing nothing
else. Each stage of each table keeps its results in the work folder, so one can be run again by
itself; `accuracy` and `settings` also for one engine. The stage `transformers` adds a row for that
in fp32, and runs only when it is named.
"""

import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from accuracy import mean_kl
from peers.baseline import Baseline
from peers.genai import GenAi
from peers.llama_server import LlamaCpp, LlamaCppK
from peers.openvino_pipeline import OpenVino
from peers.ours import GREEDY, Ours
from peers.peer import CONTEXT, Peer
from peers.pytorch import Transformers, encode
from peers.reference import read_examples, read_logits
from peers.report import draw, print_progress, print_speeds
from peers.timing import Prompts, best_setting, every, measure_progress, measure_speed
from ssdc.bench.prompts import BUILT_IN, read_prompts

ENGINES: dict[str, Callable[[Path, int, int], Peer]] = {
    "ssdc": Ours,
    "llama.cpp": LlamaCpp,
    "llama.cpp-k": LlamaCppK,
    "onnxruntime-genai": GenAi,
    "openvino": OpenVino,
}
STAGES = ("accuracy", "settings", "speed", "baseline", "transformers")
_ACCURACY_STRIDE = 2


@dataclass
class Table:
    """Its methods that are named in STAGES measure, and return what is to be kept."""

    ours: Ours
    engines: list[Peer]  # those chosen, which may include ours
    earlier: Baseline | None
    prompts: Prompts
    limit: int
    stride: int
    plain_stride: int

    def accuracy(self) -> dict[str, float]:
        writer, reference = Ours(self.ours.work, self.ours.threads, 8), self._reference()
        prompts = every(_ACCURACY_STRIDE, self.prompts)
        examples = read_examples(self._folder(), writer, prompts, self.limit)
        expected = read_logits(self._folder(), reference, examples)
        found = {e.name: mean_kl(expected, e.logits(examples)) for e in _prepared(*self.engines)}
        return {**self.read("accuracy"), reference.name: 0.0, **found}

    def settings(self) -> dict[str, str]:
        found = {e.name: best_setting(e, self._few()) for e in _prepared(*self.engines)}
        return {**self.read("settings"), **found}

    def speed(self) -> list[dict[str, Any]]:
        known = self.read("settings")
        settings = {
            engine: known.get(engine.name) or best_setting(engine, self._few())
            for engine in _prepared(self.ours, *self.engines)
        }
        prompts = every(self.stride, self.prompts)
        return measure_speed(settings, prompts, every(self.plain_stride, prompts), self.limit)

    def baseline(self) -> dict[str, dict[str, float]]:
        assert self.earlier
        _prepared(self.ours, self.earlier)
        prompts = every(self.stride, self.prompts)
        return measure_progress(self.ours, self.earlier, prompts, self.limit)

    def transformers(self) -> list[dict[str, Any]]:
        """Apart from the rest, because it is slow and memory does not hold them all."""
        ours, slow = _prepared(self.ours, self._reference())
        settings = {ours: GREEDY, slow: best_setting(slow, self._few())}
        return measure_speed(settings, self._few(), self._few(), self.limit)[1:]

    def run(self, stage: str) -> None:
        results = getattr(self, stage)()
        print(stage, results, file=sys.stderr)
        self._path(stage).write_text(json.dumps(results, indent=1))

    def read(self, stage: str) -> Any:
        path = self._path(stage)
        return json.loads(path.read_text()) if path.exists() else {}

    def _path(self, stage: str) -> Path:
        return self._folder() / f"{self.ours.bits}-bit-{stage}.json"

    def _folder(self) -> Path:
        """Results on other prompts or lengths must not mix with these."""
        digest = hashlib.sha256(json.dumps([self.prompts, self.limit]).encode()).hexdigest()
        folder = self.ours.work / f"results-{digest[:8]}"
        folder.mkdir(exist_ok=True)
        return folder

    def _reference(self) -> Transformers:
        return Transformers(self.ours.work, self.ours.threads)

    def _few(self) -> Prompts:
        return self.prompts[1::6] or self.prompts


def _prepared(*engines: Peer) -> list[Peer]:
    distinct = list(dict.fromkeys(engines))
    for engine in distinct:
        engine.prepare()
    return distinct


def _count(*names: str, default: int, help: str | None = None) -> Callable[[Any], Any]:
    return click.option(
        *names, type=click.IntRange(1), default=default, show_default=True, help=help
    )


@click.command(help=__doc__)
@click.option("--prompts", "prompt_file", type=click.Path(exists=True, path_type=Path))
@click.option("--bits", type=click.Choice([8, 4]), default=8, help="Of the target's weights.")
@click.option(
    "--peer",
    "names",
    type=click.Choice(list(ENGINES)),
    multiple=True,
    help="Only these; ssdc is timed in any case. llama.cpp-k is Q4_K_M.",
)
@click.option(
    "--baseline",
    "python",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="PYTHON",
    help="An interpreter that has an earlier ssdc, to measure too.",
)
@_count("--every", "stride", default=1, help="Time every nth prompt.")
@_count("--plain-every", "plain_stride", default=3, help="Of those, every nth in plain decoding.")
@_count("--max-tokens", "limit", default=64)
@_count("--threads", default=2)
@click.option(
    "--work", type=click.Path(path_type=Path), default="artifacts/benchmarks", show_default=True
)
@click.option("--stage", "stages", type=click.Choice(STAGES), multiple=True)
@click.option("--plot", type=click.Path(path_type=Path))
def main(
    prompt_file: Path | None,
    bits: int,
    names: Sequence[str],
    python: Path | None,
    stride: int,
    plain_stride: int,
    limit: int,
    threads: int,
    work: Path,
    stages: Sequence[str],
    plot: Path | None,
) -> None:
    if "baseline" in stages and not python:
        raise click.UsageError("the stage baseline needs --baseline")
    if "llama.cpp-k" in names and bits != 4:
        raise click.UsageError("llama.cpp-k needs --bits 4")
    names = names or [name for name in ENGINES if bits == 4 or name != "llama.cpp-k"]
    stages = stages or ("accuracy", "settings", "speed", *(["baseline"] if python else []))
    texts = read_prompts(prompt_file) if prompt_file else BUILT_IN
    prompts = [tokens for tokens in encode(texts) if len(tokens) + limit < CONTEXT]
    if not prompts:
        raise click.UsageError(f"no prompt leaves room for {limit} tokens in {CONTEXT}")
    print(f"{len(prompts)} of {len(texts)} prompts fit the context", file=sys.stderr)

    work.mkdir(parents=True, exist_ok=True)
    order = (work.resolve(), threads, bits)
    ours, earlier = Ours(*order), Baseline(*order, python) if python else None
    engines = [ours if name == "ssdc" else ENGINES[name](*order) for name in dict.fromkeys(names)]
    engines += [earlier] if earlier else []
    table = Table(ours, engines, earlier, prompts, limit, stride, plain_stride)
    for stage in (stage for stage in STAGES if stage in stages):
        table.run(stage)

    if rows := [*table.read("speed"), *table.read("transformers")]:
        print_speeds(rows, table.read("accuracy"))
        if plot:
            draw(rows, plot)
    if measures := table.read("baseline"):
        print_progress(measures)


if __name__ == "__main__":
    main()
