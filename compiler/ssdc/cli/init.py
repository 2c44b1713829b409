"""`ssdc init`."""

import os
import re
from contextlib import suppress
from pathlib import Path

import click

from ssdc.checkpoint.opening import open_model
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.vocabulary import VocabularyError
from ssdc.cli.terminal import print_json
from ssdc.decoder.language_model import LanguageModel
from ssdc.drafters import kind_of, read_drafter, shared_tokens
from ssdc.drafters.mtp import Mtp, has_mtp_head
from ssdc.drafters.translated import TranslatedModel
from ssdc.errors import BuildError
from ssdc.inputs import check_folders
from ssdc.models import DEFAULT_CONTEXT
from ssdc.networks import Networks
from ssdc.recipe import json_schema
from ssdc.recipe.starter import write_starter

_TRANSLATED = (
    "The draft and the target have different vocabularies, so the recipe has `vocabulary: "
    "translate`. A draft with the target's tokenizer is usually faster, if there is one."
)


def _print_schema(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        print_json(json_schema())
        context.exit()


@click.command()
@click.argument("target")
@click.argument("draft", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The recipe's file, or - to print it.  [default: <target's name>.yaml]",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of recipes, for an editor.",
)
def init(target: str, draft: str | None, output: Path | None, force: bool) -> None:
    """Write a commented recipe for TARGET and DRAFT, which are hub ids, folders or GGUF files.

    It checks a folder as a build would, and fetches no model's weights. Prints the recipe's path.
    With no DRAFT, a target's own MTP head drafts if it has one.
    """
    names = {"target": target} | ({"draft": draft} if draft else {})
    sources = {role: open_model(name, Path()) for role, name in names.items()}
    network, drafter = LanguageModel(sources["target"]), None
    model = network.family
    schemes = {role: read_scheme(source) for role, source in sources.items()}
    if draft:
        drafter = read_drafter(kind_of(sources["draft"]), sources["draft"], model, DEFAULT_CONTEXT)
        if advice := drafter.advice(model):
            click.echo(f"Warning: {advice}", err=True)
        try:
            shared_tokens(sources["target"], drafter)
        except VocabularyError:
            drafter = TranslatedModel(sources["draft"], network, DEFAULT_CONTEXT)
            shared_tokens(sources["target"], drafter)
            click.echo(_TRANSLATED, err=True)
    elif has_mtp_head(sources["target"]):
        drafter = read_drafter(Mtp.kind, sources["target"], model, DEFAULT_CONTEXT)
    check_folders(Networks(network, drafter))

    stem = re.sub(r"[^\w.-]+", "-", Path(sources["target"].name).name.lower())
    output = output.expanduser() if output else Path(f"{stem}.yaml")
    positions = model.dimensions.positions
    text = write_starter(
        {role: _as_seen_from(output.parent, sources[role], name) for role, name in names.items()},
        {role: scheme.precision if scheme else None for role, scheme in schemes.items()},
        min(DEFAULT_CONTEXT, positions),
        positions,
        mtp=isinstance(drafter, Mtp),
        translates=isinstance(drafter, TranslatedModel),
    )
    if output == Path("-"):
        click.echo(text, nl=False)
        return
    if output.exists() and not force:
        raise BuildError(f"{output} exists; choose another with -o, or replace it with --force")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, encoding="utf-8")
    click.echo(output)


def _as_seen_from(folder: Path, source: Source, typed: str) -> str:
    """A recipe's folders are relative to it, and not to where the command was typed."""
    if source.is_path and not Path(typed).expanduser().is_absolute():
        with suppress(ValueError):  # another drive
            relative = Path(os.path.relpath(source.name, folder.resolve())).as_posix()
            return relative if relative.startswith("../") else f"./{relative}"
        return source.name
    return typed
