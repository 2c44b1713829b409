"""`ssdc run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import click

from ssdc import pipeline
from ssdc.cli.options import device_options, sampling_options
from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc_runtime import Generator, Result
from ssdc_runtime.options import Options, check_options


@click.command()
@click.argument("source", metavar="BUNDLE|RECIPE", type=click.Path(exists=True, path_type=Path))
@click.argument("prompt")
@click.option("--raw", is_flag=True, help="Continue PROMPT as it is, with no chat template.")
@sampling_options
@click.option(
    "--logprobs", type=int, help="With --json: each token's, and so many of the likeliest."
)
@device_options
@json_option
def run(
    source: Path,
    prompt: str,
    raw: bool,
    threads: int | None,
    draft_device: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Stream an answer to PROMPT. A recipe is built first, unless its bundle is up to date."""
    if not prompt:
        raise click.UsageError("the prompt is empty")
    check_options(cast(Options, options))  # before a build that may take minutes
    progress = TerminalProgress()
    bundle = source if source.is_dir() else pipeline.build(source, progress=progress)
    generator = Generator(bundle, threads, draft_device=draft_device)
    if not raw and not generator.tokenizer.has_chat_template:
        progress.note("The model has no chat template, so it will continue the prompt as it is.")
        raw = True
    stream = generator.stream(prompt if raw else [{"role": "user", "content": prompt}], **options)
    if as_json:
        result, rates = stream.result(), ("tokens_per_second", "tokens_per_round", "acceptance")
        print_json(asdict(result) | {name: getattr(result, name) for name in rates})
        return
    for piece in stream:
        click.echo(piece, nl=False, color=True)  # or click would strip escape codes from a pipe
    click.echo()
    progress.note(_closing_line(stream.result()))


def _closing_line(result: Result) -> str:
    if not result.stats.rounds:
        return f"1 token in {result.stats.prefill_seconds:.2f} s"
    acceptance = (
        "nothing drafted" if result.acceptance is None else f"acceptance {result.acceptance:.0%}"
    )
    if looked := result.stats.cache_hits + result.stats.cache_misses:
        acceptance += f", hit rate {result.stats.cache_hits / looked:.0%}"
    return (
        f"{result.tokens_per_second:.1f} tokens/s, "
        f"{result.tokens_per_round:.2f} tokens a round, {acceptance}"
    )
