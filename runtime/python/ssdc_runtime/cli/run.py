"""`ssdc run`."""

from dataclasses import asdict
from typing import Any, cast

import click

from ssdc_runtime import Generator, Result
from ssdc_runtime.cli.bundles import METAVAR, bundle_for
from ssdc_runtime.cli.options import device_options, sampling_options
from ssdc_runtime.cli.structure import show, structure_options
from ssdc_runtime.cli.terminal import TerminalProgress, json_option, print_json
from ssdc_runtime.options import Options, check_options


@click.command()
@click.argument("source", metavar=METAVAR)
@click.argument("prompt")
@click.option("--raw", is_flag=True, help="Continue PROMPT as it is, with no chat template.")
@click.option("--system", help="The system prompt.  [default: the chat template's, if any]")
@structure_options
@sampling_options
@click.option(
    "--logprobs", type=int, help="With --json: each token's, and so many of the likeliest."
)
@click.option("--prompt-logprobs", type=int, help="With --json: the same for the prompt.")
@device_options
@json_option
def run(
    source: str,
    prompt: str,
    raw: bool,
    system: str | None,
    threads: int | None,
    draft_device: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Stream an answer to PROMPT."""
    if not prompt:
        raise click.UsageError("the prompt is empty")
    given = {
        "system": system,
        "tools": options["tools"],
        "template-kwargs": options["template_kwargs"],
    }
    for_chat = next((f"--{name}" for name, value in given.items() if value is not None), None)
    if raw and for_chat:
        raise click.UsageError(f"{for_chat} needs the chat template, which --raw leaves out")
    check_options(cast(Options, options))  # before a build that may take minutes
    progress = TerminalProgress()
    generator = Generator(bundle_for(source), threads, draft_device=draft_device)
    if not raw and not generator.tokenizer.has_chat_template:
        if for_chat:
            raise click.ClickException(f"{for_chat} needs a chat template, and the model has none")
        progress.note("The model has no chat template, so it will continue the prompt as it is.")
        raw = True
    messages = [] if system is None else [{"role": "system", "content": system}]
    messages.append({"role": "user", "content": prompt})
    stream = generator.stream(prompt if raw else messages, **options)
    if as_json:
        result, rates = stream.result(), ("tokens_per_second", "tokens_per_round", "acceptance")
        print_json(asdict(result) | {name: getattr(result, name) for name in rates})
        return
    show(stream, [])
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
