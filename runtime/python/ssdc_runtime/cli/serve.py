"""`ssdc serve`."""

import ipaddress
import logging
import os
from typing import Any, cast

import click

from ssdc_runtime import Generator
from ssdc_runtime.cli.bundles import METAVAR, bundle_for, name_of
from ssdc_runtime.cli.options import device_options, sampling_options
from ssdc_runtime.cli.structure import template_option
from ssdc_runtime.installation import extra_advice
from ssdc_runtime.options import Options
from ssdc_runtime.server.settings import KEY_VARIABLE, Settings


@click.command(context_settings={"show_default": True})
@click.argument("bundle", metavar=METAVAR)
@click.option("--host", default="127.0.0.1", help="0.0.0.0 lets other machines connect.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 picks a free one.")
@click.option("--api-key", help=f"Require this bearer token.  [default: ${KEY_VARIABLE}]")
@click.option("--model-name", help="What clients see.  [default: the name that was given]")
@click.option("--max-queue", default=Settings.max_queue, help="Requests that may wait for a slot.")
@click.option("--max-body-bytes", default=Settings.max_body_bytes, help="The largest request.")
@click.option(
    "--drain-seconds",
    type=float,
    default=Settings.drain_seconds,
    help="How long requests may go on after SIGTERM.",
)
@click.option(
    "--reasoning",
    type=click.Choice(["inline", "split"]),
    default="inline",
    help="Leave a model's reasoning in `content`, or move it to `reasoning_content`.",
)
@click.option(
    "--cors-origin",
    multiple=True,
    help="Let web pages from this origin call, or with * from any. May be repeated.",
)
@template_option
@sampling_options
@device_options
def serve(
    bundle: str,
    host: str,
    port: int,
    api_key: str | None,
    model_name: str | None,
    reasoning: str,
    cors_origin: tuple[str, ...],
    threads: int | None,
    draft_device: str | None,
    **flags: Any,
) -> None:
    """Answer OpenAI's API over HTTP. Sampling flags apply where a request does not set its own."""
    try:
        from ssdc_runtime.server.listener import Server, listen, url_of
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"the server needs {error.name}: {extra_advice('serve')}"
        ) from error
    limits = {name: flags.pop(name) for name in ("max_queue", "max_body_bytes", "drain_seconds")}
    settings = Settings(
        model_name=model_name or name_of(bundle),
        # click would take an empty variable for an absent one, and leave the server open.
        api_key=os.environ.get(KEY_VARIABLE) if api_key is None else api_key,
        **limits,
        defaults=cast(Options, flags | {"split_reasoning": reasoning == "split" or None}),
        cors_origins=cors_origin,
    )
    with listen(host, port) as listener:  # before a build or a load that may take minutes
        generator = Generator(bundle_for(bundle), threads, draft_device=draft_device)
        server = Server(generator, settings)
        server.handle_signals()
        if not settings.api_key and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            click.echo("Warning: other machines can connect, and there is no --api-key", err=True)
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
        slots = "1 slot" if generator.slots == 1 else f"{generator.slots} slots"
        click.echo(f"Serving {settings.model_name} with {slots} at {url_of(listener)}/v1", err=True)
        server.run([listener])
