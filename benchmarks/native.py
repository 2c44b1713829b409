"""Decoding speed of ssdc-generate against the Python runtime, on one bundle.

Each answer comes from a new process, and the two take turns, so that neither a warm process nor a
drifting machine favours one. Both decode greedily and deterministically, so they run the same
shapes.
"""

import json
import multiprocessing
import statistics
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click

from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.text.tokenizer import Tokenizer

QUESTION = "Explain in detail how a refrigerator works."


@dataclass(frozen=True)
class Job:
    program: Path
    bundle: Path
    prompt: list[int]
    max_tokens: int
    threads: int


@dataclass(frozen=True)
class Answer:
    tokens: list[int]
    decode_seconds: float

    @property
    def rate(self) -> float:
        """The first token comes from the prompt's pass."""
        return (len(self.tokens) - 1) / self.decode_seconds


def from_native(job: Job) -> Answer:
    flags = (
        f"--ids {','.join(map(str, job.prompt))} --max-tokens {job.max_tokens} "
        f"--threads {job.threads} --temperature 0 --deterministic --stats"
    )
    result = subprocess.run(
        [job.program, job.bundle, *flags.split()], capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise click.ClickException(result.stderr)
    stats = json.loads(result.stderr.splitlines()[-1])
    return Answer(list(map(int, result.stdout.split())), stats["decode_seconds"])


def from_python(job: Job) -> Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_generate, job).result()


def _generate(job: Job) -> Answer:
    result = Generator(job.bundle, job.threads).generate(
        job.prompt, max_tokens=job.max_tokens, temperature=0, deterministic=True
    )
    return Answer(result.tokens, result.stats.decode_seconds)


@click.command(help=__doc__)
@click.argument("program", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.option("--pairs", default=9, type=click.IntRange(1), show_default=True)
@click.option("--max-tokens", default=64, type=click.IntRange(2), show_default=True)
@click.option("--threads", default=2, type=click.IntRange(1), show_default=True)
def main(program: Path, bundle: Path, pairs: int, max_tokens: int, threads: int) -> None:
    tokenizer = Tokenizer(bundle, read_manifest(bundle))
    prompt = tokenizer.encode([{"role": "user", "content": QUESTION}])
    job, ratios = Job(program, bundle, prompt, max_tokens, threads), []
    for pair in range(pairs):
        order = (from_native, from_python) if pair % 2 else (from_python, from_native)
        answers = {runner: runner(job) for runner in order}
        native, python = answers[from_native], answers[from_python]
        ratios.append(native.rate / python.rate)
        click.echo(
            f"native {native.rate:.1f} tokens/s, Python {python.rate:.1f}, ratio {ratios[-1]:.2f}, "
            f"{'the same' if native.tokens == python.tokens else 'other'} tokens"
        )
    click.echo(
        f"native / Python: median {statistics.median(ratios):.2f}, "
        f"from {min(ratios):.2f} to {max(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
