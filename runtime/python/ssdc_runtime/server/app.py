"""The routes."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from ssdc_runtime import Generator
from ssdc_runtime.errors import shown
from ssdc_runtime.server import schema
from ssdc_runtime.server.delivery import Delivery
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.guards import check_key, read_body
from ssdc_runtime.server.intake import Intake
from ssdc_runtime.server.jobs import Dispatcher
from ssdc_runtime.server.metrics import CONTENT_TYPE, Metrics
from ssdc_runtime.server.replies.reply import Reply
from ssdc_runtime.server.service import Service
from ssdc_runtime.server.settings import Settings
from ssdc_runtime.server.tokenising import Tokenising

_Body = TypeVar("_Body", bound=schema.Request)


def create_app(generator: Generator, settings: Settings) -> FastAPI:
    """An ASGI application that expects to be the generator's only user."""
    service = Service(generator, settings)
    tokenising = Tokenising(generator, settings.defaults)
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
        request: Request, kind: type[_Body], prepare: Callable[[_Body], Reply | Response]
    ) -> Response:
        content = await read_body(request, settings.max_body_bytes)

        ticket = dispatcher.reserve()  # before the work of parsing and tokenising
        try:
            reply = await intake.prepare(kind, content, prepare, request.receive)
            if isinstance(reply, Response):
                return reply
            dispatcher.submit(reply.job, ticket)
        finally:
            ticket.release()
        return Delivery(reply, dispatcher)

    guarded = APIRouter(dependencies=[Depends(authorise)])

    @guarded.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await answer(request, schema.ChatBody, service.chat)

    @guarded.post("/v1/completions")
    async def complete(request: Request) -> Response:
        return await answer(request, schema.CompletionBody, service.complete)

    @guarded.post("/v1/responses")
    async def respond(request: Request) -> Response:
        return await answer(request, schema.ResponsesBody, service.respond)

    @guarded.post("/tokenize")
    async def tokenize(request: Request) -> Response:
        return await answer(request, schema.TokenizeBody, tokenising.tokenize)

    @guarded.post("/detokenize")
    async def detokenize(request: Request) -> Response:
        return await answer(request, schema.DetokenizeBody, tokenising.detokenize)

    @guarded.get("/tokenizer_info")
    def describe_tokenizer() -> dict[str, str | None]:
        return tokenising.describe()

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
    if settings.cors_origins:  # a browser's preflight has no key, and is answered before the routes
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=("Retry-After",),
        )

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
