"""What `ssdc doctor` finds, and its text."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Trial:
    platform: str
    status: Literal["passed", "failed", "skipped"]
    summary: str
    details: list[str] = field(default_factory=list)  # findings, or the end of a log


@dataclass(frozen=True)
class Report:
    machine: dict[str, str]
    trials: list[Trial]

    @property
    def passed(self) -> bool:
        return all(trial.status != "failed" for trial in self.trials)

    def as_document(self) -> dict[str, Any]:
        return {"passed": self.passed} | asdict(self)

    def as_text(self) -> str:
        lines = [f"{name.replace('_', ' '):<17}{fact}" for name, fact in self.machine.items()]
        lines.append("")
        for trial in self.trials:
            lines.append(f"{trial.platform:<9}{trial.status:<8}{trial.summary}")
            lines += [f"    {line}" for line in trial.details]
        verdict = "pass" if self.passed else "fail"
        tried = {trial.platform for trial in self.trials if trial.status != "skipped"}
        found = (self.machine.get(part, "none") for part in ("driver", "gpus"))
        if tried == {"cpu"} and not all(fact.startswith("none") for fact in found):
            verdict += "; no platform could be tried on the GPU"
        return "\n".join([*lines, "", verdict])
