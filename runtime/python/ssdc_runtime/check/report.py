"""What `ssdc check` finds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    margin: float

    @property
    def passed(self) -> bool:
        return self.error <= self.margin  # which NaN is not


@dataclass(frozen=True)
class Report:
    device: str  # what ran, in words
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)


def cache_warning(manifest: Mapping[str, Any], report: Report) -> str | None:
    """The saved logits come from an unrounded cache, so they show what an int8 one costs."""
    failed = {c.name for c in report.comparisons if not c.passed and math.isfinite(c.error)}
    for role, model in manifest["models"].items():
        if "cache" in model and f"{role}: saved logits" in failed:
            return (
                f"the {role}'s keys may have outliers that are too large for `cache: int8`; "
                "remove that from the recipe, and build again"
            )
    return None
