"""The figures of a benchmark, from its results."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ssdc_runtime import Result

_WORTHWHILE = 1.05  # a smaller gain is within the noise of most machines


@dataclass(frozen=True)
class Row:
    """One mode, over all prompts."""

    mode: str
    tokens: int
    tokens_per_second: float  # of decoding: without the prompt and its first token
    first_token_seconds: float  # the median
    speedup: float  # over the first mode
    speedup_min: float  # among the prompts
    speedup_max: float
    tokens_per_round: float
    acceptance: float | None  # accepted, of all drafted
    acceptance_by_depth: list[float]  # of the rounds whose tree reached that depth
    round_seconds: float
    time_shares: dict[str, float]  # of a round


def summarise(results: Mapping[str, Sequence[Result]]) -> list[Row]:
    """A row for each mode. The first is the baseline."""
    baseline = next(iter(results.values()))
    return [_row(mode, runs, baseline) for mode, runs in results.items()]


def warnings(rows: Sequence[Row], has_draft: bool) -> list[str]:
    default = next(row for row in rows if row.mode == "sd")
    if not has_draft or default.speedup >= _WORTHWHILE:
        return []
    first = default.acceptance_by_depth[0] if default.acceptance_by_depth else 0
    return [
        f"The draft does not pay: sd runs at {default.speedup:.2f}x plain. Its first token is "
        f"accepted {first:.0%} of the time, and drafting takes {default.time_shares['draft']:.0%} "
        "of a round. Try a smaller or better matched draft, or none; a recipe without "
        "`speculation` stops drafting by itself when it does not help."
    ]


def decode_speed(runs: Sequence[Result]) -> float:
    return sum(len(run.tokens) - 1 for run in runs) / sum(run.stats.decode_seconds for run in runs)


def _row(mode: str, runs: Sequence[Result], baseline: Sequence[Result]) -> Row:
    def total(name: str) -> float:
        return float(sum(getattr(run.stats, name) for run in runs))

    def by_depth(name: str) -> list[int]:
        return [
            sum(n) for n in zip_longest(*(getattr(run.stats, name) for run in runs), fillvalue=0)
        ]

    ratios = [
        run.tokens_per_second / base.tokens_per_second
        for run, base in zip(runs, baseline, strict=True)
        if run.tokens_per_second and base.tokens_per_second
    ]
    if not ratios:
        raise ValueError("every answer ended at its first token, so there is no decoding to time")
    tokens, seconds = sum(len(run.tokens) for run in runs), total("decode_seconds")
    shares = {part: total(f"{part}_seconds") / seconds for part in ("draft", "target", "verify")}
    depths = zip(by_depth("accepted_by_depth"), by_depth("reached_by_depth"), strict=True)
    return Row(
        mode=mode,
        tokens=tokens,
        tokens_per_second=decode_speed(runs),
        first_token_seconds=statistics.median(run.stats.first_token_seconds for run in runs),
        speedup=decode_speed(runs) / decode_speed(baseline),
        speedup_min=min(ratios),
        speedup_max=max(ratios),
        tokens_per_round=(tokens - len(runs)) / total("rounds"),
        acceptance=total("accepted") / total("drafted") if total("drafted") else None,
        acceptance_by_depth=[accepted / reached for accepted, reached in depths],
        round_seconds=seconds / total("rounds"),
        time_shares=shares | {"loop": 1 - sum(shares.values())},
    )
