"""What the replies of all routes share."""

import json
import uuid
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from ssdc_runtime import Result
from ssdc_runtime.server.jobs import Job
from ssdc_runtime.text.tokenizer import Tokenizer

Document = dict[str, Any]


class Reply(ABC):
    def __init__(self, job: Job, is_streamed: bool) -> None:
        self.job, self.is_streamed = job, is_streamed

    @abstractmethod
    async def whole(self) -> Document: ...

    @abstractmethod
    def events(self) -> AsyncIterator[str]:
        """An error is one of them, since the status has been sent already."""


@dataclass
class Usage:
    """In tokens."""

    prompt: int = 0
    cached: int = 0  # of `prompt`
    output: int = 0
    reasoning: int = 0  # of `output`

    def add_prompt(self, size: int, result: Result) -> None:
        self.prompt += size
        self.cached += max(0, size - result.stats.prefill_tokens)

    def add_output(self, result: Result, tokenizer: Tokenizer) -> None:
        tokens = result.tokens
        self.output += len(tokens)
        if result.reasoning:  # it counts up to the token that ends its text
            end = max(0, tokenizer.decode(tokens).find(result.reasoning)) + len(result.reasoning)
            self.reasoning += bisect_left(
                range(len(tokens)), end, key=lambda count: len(tokenizer.decode(tokens[:count]))
            )


def event(document: Document) -> str:
    """JSON is kept to ASCII, since some clients split lines at U+2028 and the like."""
    return f"data: {json.dumps(document)}\n\n"


def new_id(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4().hex}"
