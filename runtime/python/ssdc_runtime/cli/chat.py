"""`ssdc chat`."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import click

from ssdc_runtime import ArgumentError, Delta, Generator, NumericError, Result, ToolCall
from ssdc_runtime.cli.bundles import METAVAR, bundle_for
from ssdc_runtime.cli.options import device_options, sampling_options
from ssdc_runtime.cli.structure import show, structure_options
from ssdc_runtime.conversation import Conversation, Turn
from ssdc_runtime.options import Options, check_options

_HELP = (
    "Ctrl-C stops an answer, /clear forgets the conversation, and /exit or Ctrl-D leaves. "
    "End a line with \\ to go on to another."
)


@click.command(epilog=_HELP)
@click.argument("bundle", metavar=METAVAR)
@click.option("--system", help="The system prompt.  [default: the chat template's, if any]")
@structure_options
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
    conversation = Conversation(
        generator,
        system,
        parse_special=flags["parse_special"],
        tools=None if flags["tool_choice"] == "none" else flags["tools"],
        template_kwargs=flags["template_kwargs"],
    )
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
                _exchange(generator, conversation, message, options)
        except EOFError:
            if sys.stdin.isatty():
                click.echo(err=True)  # Ctrl-D leaves the cursor after the prompt
            return
        except UnicodeDecodeError as error:
            _note(f"That message was not sent: it is not valid {error.encoding}.")
        except KeyboardInterrupt:
            _note("\nTo leave, type /exit or press Ctrl-D.")


def _read_message(prompt: str = "> ") -> str:
    lines = [_read_line(prompt)]
    while lines[-1].endswith("\\"):
        lines[-1:] = lines[-1][:-1], _read_line("  ")
    return "\n".join(lines)


def _read_line(prompt: str) -> str:
    if sys.stdin.isatty() and sys.stdout.isatty():
        return input(prompt)
    if sys.stdin.isatty():  # keep the prompt out of the redirected answers
        click.echo(prompt, nl=False, err=True)
    return input()


def _exchange(
    generator: Generator, conversation: Conversation, message: str, options: Options
) -> None:
    """Answers a message. Whenever the model calls tools, the user types their results."""
    most = options.get("max_tokens")
    calls = _answer(generator, conversation, partial(conversation.ask, message, most), options)
    while calls:
        results = [_read_message(f"{call.name} returns> ") for call in calls]
        turn = partial(conversation.give_results, results, most)
        # A call that was always required would leave the model no way to answer.
        calls = _answer(generator, conversation, turn, options | {"tool_choice": "auto"})


def _answer(
    generator: Generator, conversation: Conversation, ask: Callable[[], Turn], options: Options
) -> list[ToolCall]:
    try:
        turn = ask()
        stream = generator.stream(turn.prompt, **options)
    except ValueError as error:
        _note(f"That message was not sent: {error}")
        return []
    if turn.forgotten:
        oldest = "exchange is" if turn.forgotten == 1 else f"{turn.forgotten} exchanges are"
        _note(f"The context is nearly full, so the oldest {oldest} forgotten.")
    shown: list[Delta] = []
    calls: list[ToolCall] = []
    try:
        with stream:
            show(stream, shown)
            result = stream.result()
            calls, status = result.tool_calls, _status(result, len(turn.prompt), generator.context)
    except KeyboardInterrupt:
        status = "Stopped."
    except (ArgumentError, NumericError) as error:
        status = f"The answer failed: {error}"
    if stream.tokens:
        text, reasoning = (
            "".join(delta.text for delta in shown if delta.kind == kind)
            for kind in ("text", "reasoning")
        )
        conversation.record(turn, text, stream.tokens, calls=calls, reasoning=reasoning)
    click.echo()
    _note(status)
    return calls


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
