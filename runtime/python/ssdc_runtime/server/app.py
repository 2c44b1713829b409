"""The routes."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from ssdc_runtime import ArgumentError, Generator
from ssdc_runtime.errors import shown
from ssdc_runtime.server.delivery import Delivery
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.guards import check_key, read_body
from ssdc_runtime.server.intake import Intake
from ssdc_runtime.server.jobs import Dispatcher
from ssdc_runtime.server.metrics import CONTENT_TYPE, Metrics
from ssdc_runtime.server.replies import Reply
from ssdc_runtime.server.schema import Body, ChatBody, CompletionBody, parse
from ssdc_runtime.server.service import Service
from ssdc_runtime.server.settings import Settings

_Body = TypeVar("_Body", bound=Body)


def create_app(generator: Generator, settings: Settings) -> FastAPI:
    """An ASGI application that expects to be the generator's only user."""
    service = Service(generator, settings)
    metrics = Metrics(generator)
    dispatcher = Dispatcher(generator, settings.max_queue, metrics)
    intake = Intake(metrics)
    model = {
        "id": settings.model_name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "ssdc",
        "max_model_len": generator.context,
    }

    async def authorise(request: Request) -> None:
        check_key(request, settings.api_key)

    async def answer(
        request: Request, kind: type[_Body], prepare: Callable[[_Body], Reply]
    ) -> Response:
        content = await read_body(request, settings.max_body_bytes)

        def work() -> tuple[_Body, Reply]:
            body = parse(kind, content)
            return body, prepare(body)

        ticket = dispatcher.reserve()  # before the work of parsing and tokenising
        try:
            body, reply = await intake.run(work, len(content), request.receive)
            dispatcher.submit(reply.job, ticket)
        except ArgumentError as error:
            raise ApiError(
                400,
                str(error),
                param=kind.PROMPT if error.argument == "prompt" else error.argument,
                code="context_length_exceeded" if error.kind == "context_length" else None,
            ) from error
        finally:
            ticket.release()
        return Delivery(reply, body, dispatcher)

    guarded = APIRouter(dependencies=[Depends(authorise)])

    @guarded.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await answer(request, ChatBody, service.chat)

    @guarded.post("/v1/completions")
    async def complete(request: Request) -> Response:
        return await answer(request, CompletionBody, service.complete)

    @guarded.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @guarded.get("/v1/models/{name:path}")
    async def describe_model(name: str) -> dict[str, Any]:
        if name != settings.model_name:
            message = f"there is no model {shown(name)}; this server has {settings.model_name!r}"
            raise ApiError(404, message, param="model", code="model_not_found")
        return model

    @guarded.get("/metrics")
    async def report() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE)

    app = FastAPI(title="ssdc", openapi_url=None)
    app.state.dispatcher = dispatcher
    app.include_router(guarded)
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _in_openai_shape)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


async def _in_openai_shape(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}"
        return ApiError(error.status_code, message, headers=error.headers).response()
    return ApiError(500, "the request failed; the server's log says why").response()
