"""What an operator chooses. The command line reads the defaults without importing FastAPI."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import cast

from ssdc_runtime.errors import ArgumentError, shown, whole_number
from ssdc_runtime.options import Options, check_options

KEY_VARIABLE = "SSDC_API_KEY"
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")  # as a browser writes it


@dataclass(frozen=True)
class Settings:
    model_name: str
    api_key: str | None = field(default=None, repr=False)
    max_queue: int = 64  # requests that wait for a slot
    max_body_bytes: int = 2 * 2**20
    drain_seconds: float = 60  # for which admitted requests may go on after SIGTERM
    defaults: Options = field(default_factory=Options)  # for what a request leaves out
    cors_origins: Sequence[str] = ()  # of the web pages that may call, or "*" for any

    def __post_init__(self) -> None:
        if self.api_key is not None and (not self.api_key or self.api_key != self.api_key.strip()):
            raise ValueError("the API key must not be empty, nor begin or end with white space")
        whole_number("max_queue", self.max_queue, 0)
        for name, least, most in (("max_body_bytes", 1, 2**63), ("drain_seconds", 0, 10**9)):
            value = getattr(self, name)
            if not isinstance(value, Real) or not least <= cast(float, value) <= most:
                raise ArgumentError(
                    f"{name} is {shown(value)}, and must be at least {least} and at most {most}",
                    name,
                )
        check_options(self.defaults)
        origins: object = self.cors_origins
        if not isinstance(origins, list | tuple) or not all(
            isinstance(origin, str) and _ORIGIN.fullmatch(origin) for origin in origins
        ):
            raise ArgumentError(
                f"cors_origins is {shown(origins)}, and must list * or origins such as "
                "http://localhost:3000, in lower case and with no path",
                "cors_origins",
            )
