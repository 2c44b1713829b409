"""`ssdc run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import click

from ssdc import pipeline
from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc_runtime import Generator, Result
from ssdc_runtime.options import Options, check_options


@click.command()
@click.argument("source", metavar="BUNDLE|RECIPE", type=click.Path(exists=True, path_type=Path))
@click.argument("prompt")
@click.option("--raw", is_flag=True, help="Continue PROMPT as it is, with no chat template.")
@click.option("--max-tokens", type=int, help="[default: until an end token or a full context]")
@click.option("--temperature", type=float, help="0 is greedy.  [default: the model's, else 0]")
@click.option("--top-k", type=int, help="Keep the k likeliest tokens; 0 is off.")
@click.option("--top-p", type=float, help="Keep the likeliest tokens that add up to p.")
@click.option("--min-p", type=float, help="Drop tokens under this share of the likeliest.")
@click.option("--repetition-penalty", type=float, help="Over prompt and output; 1 is off.")
@click.option("--presence-penalty", type=float, help="Once for a token in the output.")
@click.option("--frequency-penalty", type=float, help="For each time it is in the output.")
@click.option("--seed", type=int, help="[default: a random one]")
@click.option("--stop", multiple=True, help="End before this string. May be repeated.")
@click.option("--deterministic", is_flag=True, help="Repeat a seed's text in any precision.")
@click.option("--mode", type=click.Choice(["plain", "sd"]), help="[default: sd]")
@click.option("--verify", type=click.Choice(["coupled", "rejection"]), help="[default: coupled]")
@click.option("--depth", type=int, help="Draft a chain this long.  [default: as the bundle says]")
@click.option("--threads", type=click.IntRange(min=1), help="[default: one for each core]")
@json_option
def run(
    source: Path, prompt: str, raw: bool, threads: int | None, as_json: bool, **options: Any
) -> None:
    """Stream an answer to PROMPT. A recipe is built first, unless its bundle is up to date."""
    if not prompt:
        raise click.UsageError("the prompt is empty")
    check_options(cast(Options, options))  # before a build that may take minutes
    progress = TerminalProgress()
    bundle = source if source.is_dir() else pipeline.build(source, progress=progress)
    generator = Generator(bundle, threads)
    if not raw and not generator.tokenizer.has_chat_template:
        progress.note("The model has no chat template, so it will continue the prompt as it is.")
        raw = True
    stream = generator.stream(prompt if raw else [{"role": "user", "content": prompt}], **options)
    if as_json:
        print_json(_as_document(stream.result()))
        return
    for piece in stream:
        click.echo(piece, nl=False, color=True)  # or click would strip escape codes from a pipe
    click.echo()
    progress.note(_closing_line(stream.result()))


def _as_document(result: Result) -> dict[str, Any]:
    rates = ("tokens_per_second", "tokens_per_round", "acceptance")
    return asdict(result) | {name: getattr(result, name) for name in rates}


def _closing_line(result: Result) -> str:
    if not result.stats.rounds:
        return f"1 token in {result.stats.prefill_seconds:.2f} s"
    acceptance = (
        "nothing drafted" if result.acceptance is None else f"acceptance {result.acceptance:.0%}"
    )
    return (
        f"{result.tokens_per_second:.1f} tokens/s, "
        f"{result.tokens_per_round:.2f} tokens a round, {acceptance}"
    )
