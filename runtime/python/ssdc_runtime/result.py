"""What a request gives back."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Stats:
    rounds: int  # after the first token, which comes from the prompt's own pass
    drafted: int  # tree nodes that the target judged
    accepted: int  # drafted tokens that are in the output
    prefill_tokens: int  # prompt tokens that the target really computed
    prefill_seconds: float  # the prompt passes of both models
    first_token_seconds: float  # the target's share of them
    decode_seconds: float
    draft_seconds: float  # of decode_seconds, in `draft` and `propose`, while the target waits
    target_seconds: float  # in `target`
    verify_seconds: float  # in `verify` and `compact`
    reached_by_depth: list[int]  # rounds whose tree reached depth 1, 2 and so on
    accepted_by_depth: list[int]  # rounds that accepted a token at that depth
    looked_up: int  # of `accepted`, those that prompt lookup alone offered
    cache_hits: int = 0  # of the speculation cache, which only SSD has
    cache_misses: int = 0
    guess_seconds: float = 0  # SSD's drafting beside the target; for chains, as if never cut short
    fallback_seconds: float = 0  # its drafting after a miss, or to add to a hit's tree
    forced: int = 0  # of `accepted`, those that a constraint left no choice about
    mask_seconds: float = 0  # making and applying a constraint's masks


@dataclass(frozen=True)
class Logprobs:
    """Of the target's own distribution, before penalties, temperature and filters."""

    token: int
    logprob: float
    top: list[tuple[int, float]]  # the likeliest tokens, in order


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str  # for the `tool_call_id` of the message that holds its result


@dataclass(frozen=True)
class Delta:
    """A piece of an answer. A "call" gives a tool's whole name, and "arguments" join to JSON."""

    kind: Literal["text", "reasoning", "call", "arguments"]
    text: str
    index: int = 0  # of the call
    id: str = ""  # of the call that it opens


@dataclass(frozen=True)
class Result:
    tokens: list[int]  # new ids; the last is the end token if one stopped it
    text: str  # without the end token or the stop string
    finish_reason: Literal["stop", "length"]
    stats: Stats
    logprobs: list[Logprobs] | None = None  # for each of `tokens`, if asked for
    tool_calls: list[ToolCall] = field(default_factory=list)  # those that were finished
    reasoning: str | None = None  # if there was any, and it was split from `text`
    prompt_logprobs: list[Logprobs] | None = None  # for each prompt token but the first

    @property
    def tokens_per_second(self) -> float | None:
        """The speed of decoding, or None if there was no round after the first token."""
        return _ratio(len(self.tokens) - 1, self.stats.decode_seconds)

    @property
    def tokens_per_round(self) -> float | None:
        return _ratio(len(self.tokens) - 1, self.stats.rounds)

    @property
    def acceptance(self) -> float | None:
        """The share of drafted tokens that were accepted, or None if none were drafted."""
        return _ratio(self.stats.accepted, self.stats.drafted)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
