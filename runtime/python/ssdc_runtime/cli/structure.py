"""Constraints, tools and reasoning in the terminal: their flags, and how an answer is shown."""

import json
from pathlib import Path
from typing import Any

import click

from ssdc_runtime import Delta, Stream
from ssdc_runtime.cli.options import together

_MOST_BYTES = 2**23  # far more than any schema or grammar that a request may have


class _Document(click.ParamType):  # type: ignore[type-arg]
    """A file's text, or the argument itself if it has one of the `signs` and names no file."""

    def __init__(self, name: str, signs: str) -> None:
        self.name, self._signs = name, signs

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            with Path(value).expanduser().open("rb") as file:
                data = file.read(_MOST_BYTES + 1)
            if len(data) > _MOST_BYTES:
                self.fail(f"{value} has more than {_MOST_BYTES} bytes", param, ctx)
            return data.decode(json.detect_encoding(data))
        except (OSError, RuntimeError, UnicodeError) as error:
            if isinstance(error, UnicodeError) or not any(sign in value for sign in self._signs):
                cause = getattr(error, "strerror", error)
                self.fail(f"{value:.200} cannot be read: {cause}", param, ctx)
        return value


class _Json(_Document):
    def __init__(self) -> None:
        super().__init__("json|file", "{[")

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(super().convert(value, param, ctx))
        except (ValueError, RecursionError) as error:
            self.fail(f"it is not valid JSON: {error}", param, ctx)


template_option = click.option(
    "--template-kwargs",
    type=_Json(),
    help="""Variables for the chat template, such as '{"enable_thinking": false}'.""",
)
structure_options = together(
    click.option("--json-schema", type=_Json(), help="Answer in JSON that fits this schema."),
    click.option("--regex", help="Answer in text that matches this regular expression."),
    click.option(
        "--grammar", type=_Document("lark|file", ":"), help="Answer in this Lark grammar."
    ),
    click.option("--tools", type=_Json(), help="A list of functions that the model may call."),
    click.option("--tool-choice", help="auto, none, required or a tool's name.  [default: auto]"),
    click.option(
        "--parallel-tool-calls/--no-parallel-tool-calls",
        default=True,
        help="Whether an answer may have several calls.  [default: it may]",
    ),
    click.option("--split-reasoning", is_flag=True, help="Show the reasoning on stderr."),
    template_option,
)


def show(stream: Stream, shown: list[Delta]) -> None:
    """Text goes to stdout, as does a line of JSON for each call. Reasoning goes to stderr.

    Each piece is added to `shown`, which outlives an interrupt.
    """
    for delta in stream.deltas():
        before = shown[-1] if shown else None
        shown.append(delta)
        if before and before.kind != delta.kind and delta.kind != "arguments":
            click.echo("}" if before.kind == "arguments" else "", err=before.kind == "reasoning")
        if delta.kind == "reasoning":
            click.secho(delta.text, nl=False, dim=True, err=True)
        else:
            name = json.dumps(delta.text, ensure_ascii=False)
            text = f'{{"name": {name}, "arguments": ' if delta.kind == "call" else delta.text
            click.echo(text, nl=False, color=True)  # or click would strip escape codes from a pipe
    if shown and shown[-1].kind == "arguments":
        calls = sum(delta.kind == "call" for delta in shown)
        click.echo("}" if len(stream.result().tool_calls) == calls else "", nl=False)
