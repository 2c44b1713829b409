"""What `ssdc check` finds."""

from dataclasses import dataclass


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
