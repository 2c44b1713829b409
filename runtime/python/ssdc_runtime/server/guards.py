"""What a request must pass before it is parsed: the key, and the limits on its size."""

import hashlib
import hmac

from fastapi import Request
from starlette.requests import ClientDisconnect

from ssdc_runtime.server.errors import ApiError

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


def check_structure(body: bytes) -> None:
    """Counts without parsing, so a body of a million empty arrays never becomes them."""

    def parts(text: bytes) -> int:
        return sum(map(text.count, (b"{", b"[", b":")))

    if parts(body) > _MOST_PARTS:
        signs = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES)
        # Two quotes side by side enclose nothing that counts, or join two strings into one.
        if (
            parts(b"".join(signs.replace(b'""', b"").split(b'"', 2 * _MOST_PARTS)[::2]))
            > _MOST_PARTS
        ):
            message = f"the request's body has over {_MOST_PARTS} objects, arrays and keys"
            raise ApiError(400, message, code="request_too_large")
