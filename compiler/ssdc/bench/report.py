"""The figures of a benchmark, from its results."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from ssdc_runtime import Result, names

_WORTHWHILE = 1.05  # a smaller gain is within the noise of most machines
_USEFUL = 0.1  # tokens a round; with fewer from the draft, any gain is prompt lookup's


@dataclass(frozen=True)
class SsdFigures:
    hit_rate: float | None  # None if no answer had a second round
    waiting_seconds: float  # of the target for the draft, in a round
    predicted_speedup: float  # by the paper's formula, from this hit rate and the passes' times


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
    draft_tokens_per_round: float  # of those, the accepted ones that the draft model offered
    acceptance: float | None  # accepted, of all drafted
    acceptance_by_depth: list[float]  # of the rounds whose tree reached that depth
    round_seconds: float
    time_shares: dict[str, float]  # of a round
    ssd: SsdFigures | None = None
    bundle: str | None = None  # if several are compared

    @property
    def label(self) -> str:
        return f"{self.bundle} {self.mode}" if self.bundle else self.mode


def summarise(results: Mapping[str, Sequence[Result]]) -> list[Row]:
    """A row for each mode. The first is the baseline."""
    baseline = next(iter(results.values()))
    return [_row(mode, runs, baseline) for mode, runs in results.items()]


def compare(results: Mapping[str, Mapping[str, Sequence[Result]]]) -> list[Row]:
    """A row for each mode of each bundle. The first bundle's first mode is the baseline of all."""
    baseline = next(runs for modes in results.values() for runs in modes.values())
    return [
        replace(_row(mode, runs, baseline), bundle=bundle if len(results) > 1 else None)
        for bundle, modes in results.items()
        for mode, runs in modes.items()
    ]


def warnings(rows: Sequence[Row], manifest: Mapping[str, Any]) -> list[str]:
    row = next(row for row in rows if row.mode == "sd")
    if names.DRAFT not in manifest["models"] or (
        row.speedup >= _WORTHWHILE and row.draft_tokens_per_round >= _USEFUL
    ):
        return []
    advice = "Try a smaller or better matched draft, or none."
    if not manifest["tree"]["adaptive"]:
        advice += " Without `speculation` in its recipe, a bundle drafts only while that helps."
    return [
        f"The draft does not pay on these prompts: sd runs at {row.speedup:.2f}x plain, and the "
        f"draft supplies {row.draft_tokens_per_round:.2f} tokens a round in "
        f"{row.time_shares['draft']:.0%} of the time. {advice}"
    ]


def ssd_warnings(rows: Sequence[Row], *, shares_device: bool) -> list[str]:
    by_mode = {row.mode: row for row in rows}
    if "ssd" not in by_mode:
        return []
    ssd, best = by_mode["ssd"], max(by_mode["plain"], by_mode["sd"], key=lambda row: row.speedup)
    if ssd.speedup >= _WORTHWHILE * best.speedup:
        return []
    cause = (
        "The draft shares the target's device, so its guesses slow the target down. Give it one "
        "of its own with --draft-device."
        if shares_device
        else "It hides the draft's time, so it gains only where that is a large part of a round."
    )
    return [
        f"SSD does not pay here: it runs at {ssd.speedup / best.speedup:.2f}x {best.mode}. {cause}"
    ]


def ssd_figures(runs: Sequence[Result], plain_speed: float) -> SsdFigures:
    """The paper counts in plain passes. Here a verification costs what it was measured to."""
    total = partial(_total, runs)
    rounds, hits, misses = total("rounds"), total("cache_hits"), total("cache_misses")
    verifying = (total("target_seconds") + total("verify_seconds")) / rounds
    on_a_hit = max(verifying, total("guess_seconds") / rounds)
    seconds = hits * on_a_hit + (rounds - hits) * verifying + total("fallback_seconds")
    return SsdFigures(
        hit_rate=hits / (hits + misses) if hits + misses else None,
        waiting_seconds=total("draft_seconds") / rounds,
        predicted_speedup=sum(len(run.tokens) - 1 for run in runs) / seconds / plain_speed,
    )


def decode_speed(runs: Sequence[Result]) -> float:
    return sum(len(run.tokens) - 1 for run in runs) / sum(run.stats.decode_seconds for run in runs)


def _total(runs: Sequence[Result], name: str) -> float:
    return float(sum(getattr(run.stats, name) for run in runs))


def _row(mode: str, runs: Sequence[Result], baseline: Sequence[Result]) -> Row:
    total = partial(_total, runs)
    ratios = [
        run.tokens_per_second / base.tokens_per_second
        for run, base in zip(runs, baseline, strict=True)
        if run.tokens_per_second and base.tokens_per_second
    ]
    if not ratios:
        raise ValueError("every answer ended at its first token, so there is no decoding to time")
    tokens, seconds = sum(len(run.tokens) for run in runs), total("decode_seconds")
    shares = {part: total(f"{part}_seconds") / seconds for part in ("draft", "target", "verify")}
    accepted = zip_longest(*(run.stats.accepted_by_depth for run in runs), fillvalue=0)
    reached = zip_longest(*(run.stats.reached_by_depth for run in runs), fillvalue=0)
    return Row(
        mode=mode,
        tokens=tokens,
        tokens_per_second=decode_speed(runs),
        first_token_seconds=statistics.median(run.stats.first_token_seconds for run in runs),
        speedup=decode_speed(runs) / decode_speed(baseline),
        speedup_min=min(ratios),
        speedup_max=max(ratios),
        tokens_per_round=(tokens - len(runs)) / total("rounds"),
        draft_tokens_per_round=(total("accepted") - total("looked_up")) / total("rounds"),
        acceptance=total("accepted") / total("drafted") if total("drafted") else None,
        acceptance_by_depth=[sum(a) / sum(r) for a, r in zip(accepted, reached, strict=True)],
        round_seconds=seconds / total("rounds"),
        time_shares=shares | {"loop": 1 - sum(shares.values())},
        ssd=ssd_figures(runs, decode_speed(baseline)) if mode == "ssd" else None,
    )
