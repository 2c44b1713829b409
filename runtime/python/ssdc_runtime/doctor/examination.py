"""The whole of `ssdc doctor`. This process loads no driver and no backend, so it always reports."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssdc_runtime.child import ChildError, call_in_child
from ssdc_runtime.doctor.facts import describe_gpus, describe_host, describe_library
from ssdc_runtime.doctor.report import Report, Trial
from ssdc_runtime.placements import PLATFORMS
from ssdc_runtime.progress import Progress

_LIBRARIES = ("tensorrt", "tensorrt_rtx", "onnxruntime")
_FACT_SECONDS = 120
_TRIAL_SECONDS = 1800  # TensorRT times its kernels, which is slow on a Jetson

# In a child: from a platform's name and an empty folder, to the fields of a `Trial`.
Attempt = Callable[[str, str], dict[str, Any]]


def examine(progress: Progress, attempt: Attempt) -> Report:
    machine = describe_host() | _facts("gpus", describe_gpus)
    for module in _LIBRARIES:
        machine |= _facts(module, describe_library, module)
    trials = []
    for name, platform in PLATFORMS.items():
        if platform.gpu and machine["gpus"].startswith("none"):
            trials.append(Trial(name, "skipped", "there is no usable GPU"))
        else:
            progress.note(f"Trying the platform {name}")
            trials.append(_trial(name, attempt))
    return Report({name: _without_home(fact) for name, fact in machine.items()}, trials)


def _facts(name: str, describe: Callable[..., dict[str, str]], *arguments: str) -> dict[str, str]:
    try:
        return dict(call_in_child(describe, *arguments, seconds=_FACT_SECONDS))
    except ChildError as error:
        return {name: f"not known, because {error}"}


def _trial(platform: str, attempt: Attempt) -> Trial:
    try:
        with tempfile.TemporaryDirectory(prefix="ssdc-doctor-") as folder:
            trial = Trial(**call_in_child(attempt, platform, folder, seconds=_TRIAL_SECONDS))
    except ChildError as error:
        trial = Trial(platform, "failed", str(error), error.log)
    details = [*map(_without_home, trial.details)]
    return replace(trial, summary=_without_home(trial.summary), details=details)


def _without_home(text: str) -> str:
    """A report is for pasting in public, and a home folder names its user."""
    home = Path("~").expanduser()
    return text.replace(f"{home}/", "~/") if home.name else text
