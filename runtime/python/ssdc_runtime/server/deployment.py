"""The application as a Ray Serve deployment. This module needs the `ray` extra."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast

import pydantic
from fastapi import FastAPI
from ray import serve

from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.options import Options
from ssdc_runtime.server.app import create_app
from ssdc_runtime.server.settings import KEY_VARIABLE, Settings


class _Arguments(pydantic.BaseModel, extra="forbid", frozen=True):
    """docs/ray.md describes each."""

    bundle: Path
    replicas: int = pydantic.Field(1, ge=1, lt=2**31)
    threads: int = pydantic.Field(1, ge=1, le=1024)
    gpus: float | None = pydantic.Field(None, ge=0, lt=2**31)
    draft_device: str | None = pydantic.Field(None, coerce_numbers_to_str=True)
    model_name: str | None = None
    max_queue: pydantic.PositiveInt = Settings.max_queue
    max_body_bytes: int = Settings.max_body_bytes
    drain_seconds: float = Settings.drain_seconds
    defaults: dict[str, Any] = {}
    reasoning: Literal["inline", "split"] = "inline"
    cors_origin: str | list[str] = []


class _Replica:
    def __init__(
        self, bundle: Path, threads: int, draft_device: str | None, settings: Settings
    ) -> None:
        self._app = create_app(Generator(bundle, threads, draft_device=draft_device), settings)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app


def application(arguments: Mapping[str, Any]) -> Any:
    """Ray's application builder: `serve run ssdc_runtime.server.deployment:application ...`."""
    given = _Arguments(**arguments)
    bundle = given.bundle.expanduser().resolve()
    manifest = read_manifest(bundle)
    origins = given.cors_origin
    splitting = {"split_reasoning": True} if given.reasoning == "split" else {}
    settings = Settings(
        model_name=given.model_name or bundle.name,
        api_key=os.environ.get(KEY_VARIABLE),
        max_queue=given.max_queue,
        max_body_bytes=given.max_body_bytes,
        drain_seconds=given.drain_seconds,
        defaults=cast(Options, given.defaults | splitting),
        cors_origins=[origins] if isinstance(origins, str) else origins,
    )
    gpus = _gpus_needed(manifest, given.draft_device) if given.gpus is None else given.gpus
    deployment = serve.deployment(
        serve.ingress()(_Replica),
        name="ssdc",
        num_replicas=given.replicas,
        ray_actor_options={"num_cpus": given.threads, "num_gpus": gpus},
        # Requests wait in Ray's proxy, so each goes to whichever replica first has a free slot.
        max_ongoing_requests=manifest.get("slots", 1),
        max_queued_requests=settings.max_queue,
        backpressure_config={"status_code": 429, "retry_after_s": 1},
        graceful_shutdown_timeout_s=settings.drain_seconds,
    )
    return deployment.bind(bundle, given.threads, given.draft_device, settings)


def _gpus_needed(manifest: Mapping[str, Any], draft_device: str | None) -> int:
    """Ray numbers a replica's GPUs from 0, as a bundle does."""
    if manifest["platform"] == "cpu":
        return 0
    devices: list[int] = [entry["device"] for entry in manifest["placements"].values()]
    if draft_device and (number := draft_device.removeprefix("cuda:")).isdigit():
        devices.append(int(number))
    return max(devices) + 1
