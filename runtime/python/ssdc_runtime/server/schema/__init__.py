"""The bodies of requests. A field is honoured, or cannot change the output, or is refused."""

from ssdc_runtime.server.schema.bodies import Body, ChatBody, CompletionBody
from ssdc_runtime.server.schema.parsing import Request, parse
from ssdc_runtime.server.schema.responses import ResponsesBody
from ssdc_runtime.server.schema.tokens import DetokenizeBody, TokenizeBody

__all__ = [
    "Body",
    "ChatBody",
    "CompletionBody",
    "DetokenizeBody",
    "Request",
    "ResponsesBody",
    "TokenizeBody",
    "parse",
]
