"""What a request must pass before its fields are read: the key, and the limits on its size."""

import hashlib
import hmac
import re
from itertools import islice

import pydantic_core
from fastapi import Request
from starlette.requests import ClientDisconnect

from ssdc_runtime.server.errors import ApiError

LONGEST_NAME = 100  # characters of an unknown key that an error repeats
_DEEPEST = 200  # this limit and the next line's words are those of pydantic's parser
_TOO_DEEP = re.compile(r"recursion limit exceeded at line (\d+) column (\d+)")
_MOST_PARTS = 65_536  # objects, arrays and keys, each of which takes many times its size to parse
_OTHER_BYTES = bytes(set(range(256)) - set(b'{[:"'))


def check_key(request: Request, key: str | None) -> None:
    if key is None:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    # Comparing digests hides the key's length too. Starlette decodes headers as Latin-1.
    digests = (hashlib.sha256(k).digest() for k in (given.strip().encode("latin-1"), key.encode()))
    if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
        raise ApiError(
            401,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
            code="invalid_api_key",
            headers={"WWW-Authenticate": "Bearer"},
        )


async def read_body(request: Request, limit: int) -> bytes:
    """Holds little more than `limit` bytes, whether or not the request declares its length."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                message = f"the request's body is over the limit of {limit} bytes"
                raise ApiError(413, message, code="request_too_large")
    except ClientDisconnect:
        raise ApiError(400, "the request's body was cut short") from None
    return bytes(body)


def read_json(body: bytes) -> object:
    if _has_too_many_parts(body):
        last = next(islice(re.finditer(rb"[{[:]", body), _MOST_PARTS, None))
        field = _last_field(body[: last.start()])
        message = f"the request's body has over {_MOST_PARTS} objects, arrays and keys"
        message += f", and passes that in {field}" if field else ""
        raise ApiError(400, message, param=field, code="request_too_large")
    try:
        return pydantic_core.from_json(body)
    except ValueError as cause:
        if _TOO_DEEP.match(str(cause)) and (field := _last_field(body)):
            message = f"{field} is nested too deeply: a body may have {_DEEPEST} levels"
            raise ApiError(400, message, param=field) from None
        raise ApiError(400, f"the body: Invalid JSON: {cause}") from None


def _has_too_many_parts(body: bytes) -> bool:
    """Counts without parsing, so a body of a million empty arrays never becomes them."""

    def parts(text: bytes) -> int:
        return sum(map(text.count, (b"{", b"[", b":")))

    if parts(body) <= _MOST_PARTS:
        return False
    signs = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES)
    # Two quotes side by side enclose nothing that counts, or join two strings into one.
    outside = signs.replace(b'""', b"").split(b'"', 2 * _MOST_PARTS)[::2]
    return parts(b"".join(outside)) > _MOST_PARTS


def _last_field(beginning: bytes, may_cut: bool = True) -> str | None:
    """The field in which the beginning of a body ends, or becomes too deep to parse."""
    try:
        document = pydantic_core.from_json(beginning, allow_partial=True)
    except ValueError as cause:
        if not may_cut or not (place := _TOO_DEEP.match(str(cause))):
            return None
        line = beginning.split(b"\n", int(place[1]) - 1)[-1]
        return _last_field(beginning[: len(beginning) - len(line) + int(place[2]) - 1], False)
    return str([*document][-1])[:LONGEST_NAME] if isinstance(document, dict) and document else None
