"""`ssdc chat`."""

import contextlib
import importlib
import sys
from typing import Any, cast

import click

from ssdc_runtime import Generator, NumericError, Result
from ssdc_runtime.cli.bundles import METAVAR, bundle_for
from ssdc_runtime.cli.options import device_options, sampling_options
from ssdc_runtime.conversation import Conversation
from ssdc_runtime.options import Options, check_options

_HELP = (
    "Ctrl-C stops an answer, /clear forgets the conversation, and /exit or Ctrl-D leaves. "
    "End a line with \\ to go on to another."
)


@click.command(epilog=_HELP)
@click.argument("bundle", metavar=METAVAR)
@click.option("--system", help="The system prompt.  [default: the chat template's, if any]")
@sampling_options
@device_options
def chat(
    bundle: str, system: str | None, threads: int | None, draft_device: str | None, **flags: Any
) -> None:
    """Talk to a bundle in the terminal."""
    options = cast(Options, flags)
    check_options(options)
    generator = Generator(bundle_for(bundle), threads, draft_device=draft_device)
    if not generator.tokenizer.has_chat_template:
        raise click.ClickException("the model has no chat template; `ssdc run` continues raw text")
    conversation = Conversation(generator, system, parse_special=bool(flags.get("parse_special")))
    # Refuse now what would fail in every turn: an option, or the system prompt.
    generator.stream(conversation.ask("Hi").prompt, **options).close()
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # gives input() editing and history
        _note(_HELP)
    while True:
        try:
            message = _read_message()
            if (command := message.strip()) in ("/exit", "/quit"):
                return
            if command == "/clear":
                conversation.clear()
                _note("The conversation is forgotten.")
            elif command == "/help":
                _note(_HELP)
            elif command:
                _answer(generator, conversation, message, options)
        except EOFError:
            if sys.stdin.isatty():
                click.echo(err=True)  # Ctrl-D leaves the cursor after the prompt
            return
        except UnicodeDecodeError as error:
            _note(f"That message was not sent: it is not valid {error.encoding}.")
        except KeyboardInterrupt:
            _note("\nTo leave, type /exit or press Ctrl-D.")


def _read_message() -> str:
    lines = [_read_line("> ")]
    while lines[-1].endswith("\\"):
        lines[-1:] = lines[-1][:-1], _read_line("  ")
    return "\n".join(lines)


def _read_line(prompt: str) -> str:
    if sys.stdin.isatty() and sys.stdout.isatty():
        return input(prompt)
    if sys.stdin.isatty():  # keep the prompt out of the redirected answers
        click.echo(prompt, nl=False, err=True)
    return input()


def _answer(
    generator: Generator, conversation: Conversation, message: str, options: Options
) -> None:
    try:
        turn = conversation.ask(message, options.get("max_tokens"))
        stream = generator.stream(turn.prompt, **options)
    except ValueError as error:
        _note(f"That message was not sent: {error}")
        return
    if turn.forgotten:
        oldest = "exchange is" if turn.forgotten == 1 else f"{turn.forgotten} exchanges are"
        _note(f"The context is nearly full, so the oldest {oldest} forgotten.")
    text = ""
    try:
        with contextlib.closing(stream):
            for piece in stream:
                text += piece
                click.echo(piece, nl=False, color=True)
            status = _status(stream.result(), len(turn.prompt), generator.context)
    except KeyboardInterrupt:
        status = "Stopped."
    except NumericError as error:
        status = f"The answer failed: {error}"
    if stream.tokens:
        conversation.record(turn, text, stream.tokens)
    click.echo()
    _note(status)


def _status(result: Result, prompt_tokens: int, context: int) -> str:
    used = prompt_tokens + len(result.tokens)
    parts = []
    if result.stats.rounds:
        parts.append(f"{result.tokens_per_second:.1f} tokens/s")
        parts.append(f"{result.tokens_per_round:.2f} tokens a round")
    if result.acceptance is not None:
        parts.append(f"acceptance {result.acceptance:.0%}")
    parts.append(f"read {result.stats.prefill_tokens} in {result.stats.first_token_seconds:.2f} s")
    parts.append(f"context {used}/{context}")
    if result.finish_reason == "stop":
        return ", ".join(parts)
    limit = "The context is full" if used == context else "--max-tokens is reached"
    return f"{limit}, so the answer was cut short.\n{', '.join(parts)}"


def _note(message: str) -> None:
    click.secho(message, dim=True, err=True)
