"""Calibration as a step of a build. Only `calibrate` imports torch."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

from ssdc.bundle.specification import Specification
from ssdc.calibration.forms import form_of
from ssdc.calibration.needs import Needs, estimate_needs
from ssdc.calibration.sample import PROMPTS, read_sample
from ssdc.checkpoint.adapter import AdaptedSource
from ssdc.checkpoint.files import PackedSource
from ssdc.checkpoint.text import TextSettings
from ssdc.checkpoint.tokenizer import runtime_tokenizer
from ssdc.checkpoint.weights import absent_weights
from ssdc.decoder.language_model import LanguageModel
from ssdc.errors import BuildError
from ssdc.models.family import Weights
from ssdc.progress import Progress
from ssdc.recipe import Recipe
from ssdc_runtime import names
from ssdc_runtime.store.cache import key_of

AUTO = "auto"
_DATE = datetime(2026, 1, 15)  # for a template that tells it, so that every day gives one bundle
Samples = Mapping[str, str | None]  # of the roles that are calibrated: a file's text, or None


@dataclass(frozen=True)
class Request:
    samples: Samples
    folder: Path  # which outlives the build, so that a changed recipe need not calibrate again

    def key(self, role: str) -> str | None:
        """Of the text, if the role is calibrated."""
        return key_of(self.samples[role] or PROMPTS.read_bytes()) if role in self.samples else None


def read_request(recipe: Recipe, beside: Path, bundle: Path) -> Request:
    """Files are looked for `beside` the recipe."""
    samples = {
        role: None if setting == AUTO else read_sample(role, setting, beside)
        for role, section in recipe.models.items()
        if (setting := section.calibration) and section.is_calibrated
    }
    return Request(samples, folder_of(bundle))


def folder_of(bundle: Path) -> Path:
    output = bundle.resolve()
    return output.parent / f".{output.name}.calibration"


def torch_problem(recipe: Recipe) -> str | None:
    if find_spec("torch") or not any(s.is_calibrated for s in recipe.models.values()):
        return None
    return "calibration needs PyTorch: run `pip install torch`, or set `calibration: none`"


def needs_of(spec: Specification, role: str) -> Needs:
    """Of the role's calibration, or of `auto` if it has none."""
    (model, layout), section = spec.models[role], spec.recipe.models[role]
    answers = section.calibration == AUTO or not section.is_calibrated
    weights = absent_weights(model.source, model.tensor_shapes())
    is_computed = isinstance(model.source, AdaptedSource | PackedSource)
    return estimate_needs(model, weights, form_of(layout.format), answers, is_computed)


def readable_time(seconds: int) -> str:
    minutes = -(-seconds // 60)
    count, unit = (minutes, "minute") if minutes < 120 else (round(minutes / 60), "hour")
    return f"{count} {unit}{'s' * (count > 1)}"


def advice(spec: Specification) -> str | None:
    """For a target that is rounded to int4 with no calibration."""
    if spec.layout.precision != "int4" or spec.recipe.target.is_calibrated:
        return None
    weights = absent_weights(spec.target.source, spec.target.tensor_shapes())
    if any(weight.grid for weight in weights.values()):
        return None
    return (
        "The target's int4 is rounded with no sample text. With `calibration: auto` it would stay "
        "several times closer to its checkpoint, in KL, for up to an eighth more weight. That "
        f"takes about {readable_time(needs_of(spec, names.TARGET).seconds)} on this machine's CPU, "
        "and uses a GPU if PyTorch has one"
    )


def calibrate(
    spec: Specification,
    role: str,
    weights: Weights,
    request: Request,
    key: str,
    text: tuple[str, TextSettings],
    progress: Progress,
) -> Weights:
    """`key` stands for all that the result depends on, and `text` is the bundle's tokenizer."""
    import torch

    from ssdc.calibration.run import Calibration
    from ssdc.calibration.store import Store

    (model, layout), (document, settings) = spec.models[role], text
    assert isinstance(model, LanguageModel)
    folder = request.folder / f"{role}.{key[:16]}"
    for stale in {*request.folder.glob(f"{role}.*")} - {folder}:
        shutil.rmtree(stale)
    tokenizer = runtime_tokenizer(document, asdict(settings), _DATE)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    own = spec.recipe.models[role].devices[0]
    device = torch.device("cuda", own if own < gpus else 0) if gpus else torch.device("cpu")
    if not folder.exists():
        time = f"the CPU, which takes about {readable_time(needs_of(spec, role).seconds)}"
        progress.note(
            f"Calibrating the {role} on {time if device.type == 'cpu' else 'the GPU'}. The work is "
            f"kept for later builds in {request.folder}, which you may delete afterwards"
        )
    work = Calibration(role, model.family, weights, form_of(layout.format), Store(folder), progress)
    try:
        return work.run(request.samples[role], tokenizer, settings.end_tokens, device)
    except torch.OutOfMemoryError as error:
        raise BuildError(
            f"the GPU has too little free memory to calibrate the {role}; free some, or set "
            f"CUDA_VISIBLE_DEVICES= and add `--platform {spec.layout.platform.name}` to go on from "
            "the finished layers on the CPU"
        ) from error
    finally:
        torch.cuda.empty_cache()  # which TensorRT needs next
