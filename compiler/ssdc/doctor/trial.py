"""In a child process: building the tiny model for one platform, checking it, and decoding."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ssdc.doctor.tiny_model import CONTEXT, VOCABULARY, cpu_logits, write_tiny_model
from ssdc.engines.trial import NOTE
from ssdc.pipeline import build
from ssdc.platforms import PLATFORMS
from ssdc.progress import Item, Progress
from ssdc_runtime import Generator
from ssdc_runtime.check.comparisons import check
from ssdc_runtime.doctor.report import Trial
from ssdc_runtime.doctor.trial import find_obstacle

_PROMPT_TOKENS, _ANSWER_TOKENS = 40, 24
# How far below the CPU's best logit a token may be, as a share of the row's spread. It is what
# `ssdc check` allows a GPU, and a token at random is about 2.8 below.
_NEAR_TIE = 0.2


class _Logged(Progress):
    """So that the log of a crash ends with what was being done."""

    def __init__(self) -> None:
        self.choices: list[str] = []  # of attention

    def note(self, message: str) -> None:
        if message.startswith(NOTE):
            self.choices.append(message)
        print(message, file=sys.stderr)

    def track(self, items: Sequence[Item], label: str) -> Iterable[Item]:
        for item in items:
            if isinstance(item, tuple):  # a graph, after its name
                self.note(f"{label}: {item[0]}")
            yield item


def try_platform(platform: str, folder: str) -> dict[str, Any]:
    """An `Attempt`."""
    if obstacle := find_obstacle(platform):
        return asdict(obstacle)
    write_tiny_model(model := Path(folder, "model"))
    return asdict(_run(platform, model))


def _run(platform: str, model: Path) -> Trial:
    # An int4 model has an int8 head, so one bundle has a platform's three kinds of product.
    formats, progress = PLATFORMS[platform].formats, _Logged()
    recipe = {
        "target": {"model": model.name, "precision": "int4"},
        "draft": {"model": model.name, "precision": next(iter(formats))},
        "platform": platform,
        "context": CONTEXT,
        "speculation": {"depth": 3, "nodes": 6},
    }
    path = model.with_name(f"{platform}.yaml")
    path.write_text(json.dumps(recipe))
    bundle = build(path, model.with_name(platform), check=False, progress=progress)
    comparisons = check(bundle, progress).comparisons
    problems = [
        f"{c.name} is off by {c.error:.3g}, over {c.margin}" for c in comparisons if not c.passed
    ]

    generator, gaps = Generator(bundle), list[float]()
    prompt = np.random.default_rng(0).integers(VOCABULARY, size=_PROMPT_TOKENS).tolist()
    for mode in ("plain", "sd"):
        progress.note(f"Decoding in the mode {mode}")
        options: dict[str, Any] = {"mode": mode, "temperature": 0.0, "deterministic": True}
        try:
            tokens = generator.generate(prompt, max_tokens=_ANSWER_TOKENS, **options).tokens
        except ArithmeticError as error:
            problems.append(f"{mode} decoding: {error}")
            continue
        # The CPU scores this very answer, so one near-tie does not make the rest differ.
        rows = cpu_logits(model, prompt + tokens[:-1])[len(prompt) - 1 :]
        below = (rows.max(axis=1) - rows[range(len(rows)), tokens]) / rows.std(axis=1)
        gaps += below.tolist()
        if wrong := int((below > _NEAR_TIE).sum()):
            problems.append(f"{mode} decoding: {wrong} of {len(tokens)} tokens are not the CPU's")

    summary = f"{gaps.count(0)} of {len(gaps)} tokens are the CPU's"
    if ties := sum(0 < gap <= _NEAR_TIE for gap in gaps):
        summary += f", with {ties} more at near-ties"
    summary += f"; {sum(c.passed for c in comparisons)} of {len(comparisons)} checks pass"
    return Trial(platform, "failed" if problems else "passed", summary, problems + progress.choices)
