"""`ssdc check --reference`: what a bundle's precision costs, against transformers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.original import add_adapter, load_original
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import open_source
from ssdc.decoder.probe import probe_tokens
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime import Generator, names
from ssdc_runtime.bundle import TOKENIZER, platform_of, read_manifest
from ssdc_runtime.check.ensembles import ensemble_weights, mixture

_TOKENS = 64
_MOST_IN_FP32 = 3e9  # parameters; a larger model is loaded as it is stored
# int8 measures under 0.01 and over 90%, and int4 with no calibration over 0.2 and 70% or less.
_COSTLY_KL, _COSTLY_TOP1 = 0.05, 0.8


@dataclass(frozen=True)
class Agreement:
    tokens: int
    kl: float  # the mean, of ours from transformers'
    top1: float


def precision_warning(manifest: Mapping[str, Any], found: Agreement) -> str | None:
    """For the target's agreement. A draft's precision changes only the speed."""
    if found.kl <= _COSTLY_KL and found.top1 >= _COSTLY_TOP1:
        return None
    precision = manifest["models"][names.TARGET]["precision"]
    unrounded = "fp32" if platform_of(manifest, names.TARGET) == "cpu" else "fp16"
    finer = {"int4": "int8", "fp8": "int8", "int8": unrounded, "bf16": "fp16", "fp16": "bf16"}
    cost = f"KL {found.kl:.2f}, and the same likeliest token at {found.top1:.0%} of places"
    if members := ensemble_weights(manifest):
        listed = ", ".join(f"{role} {manifest['models'][role]['precision']}" for role in members)
        return (
            f"the ensemble is far from the mixture that transformers gives ({cost}); its members "
            f"are {listed}, so give the coarsest a finer `precision`, and build again"
        )
    if "cache" in manifest["models"][names.TARGET]:
        return (
            f"{precision} with `cache: int8` costs this target much of its quality ({cost}); "
            "build it without `cache` to see which of the two is the cause"
        )
    if precision not in finer:
        return f"the target is far from transformers ({cost}); has its checkpoint changed?"
    is_plain = manifest["built"]["recipe"][names.TARGET].get("calibration", "none") == "none"
    is_plain &= names.TARGET not in manifest["built"].get("conversions", {})
    first = "`calibration: auto` or " if precision == "int4" and is_plain else ""
    return (
        f"{precision} costs this target much of its quality ({cost}); set its "
        f"{first}`precision: {finer[precision]}` in the recipe, and build again"
    )


def compare_with_transformers(bundle: Path, generator: Generator) -> dict[str, Agreement]:
    try:
        import torch
    except ImportError as error:
        raise BuildError("--reference needs PyTorch: run `pip install torch`") from error

    manifest, agreements = read_manifest(bundle), {}
    # transformers has no heads, and a translated draft's logits are not its checkpoint's.
    models = {r: m for r, m in manifest["models"].items() if not m.keys() & {"features", "pieces"}}
    vocabulary = min(model["vocabulary"] for model in models.values())
    tokens = probe_tokens(bundle / TOKENIZER, vocabulary, generator.context, _TOKENS)
    expected = {role: _original_logits(manifest, role, tokens) for role in models}
    if weights := ensemble_weights(manifest):
        expected[names.TARGET] = mixture([(weights[role], expected[role]) for role in weights])
    for role, logits in expected.items():
        chain = manifest["tree"]["depth"] + 1 if role == names.TARGET else 1  # tokens in one pass
        rows = [
            generator.logits(tokens[: start + 1], tokens[start + 1 : start + chain], role=role)
            for start in range(0, len(tokens), chain)
        ]
        ours = torch.tensor(np.concatenate(rows)).double().log_softmax(-1)
        theirs = torch.tensor(logits).double().log_softmax(-1)
        agreements[role] = Agreement(
            tokens=len(tokens),
            kl=float((theirs.exp() * (theirs - ours)).sum(-1).mean()),
            top1=float((ours.argmax(-1) == theirs.argmax(-1)).double().mean()),
        )
    return agreements


def _original_logits(manifest: Mapping[str, Any], role: str, tokens: list[int]) -> NDArray[Any]:
    import torch

    model = manifest["models"][role]
    if model["source"].lower().endswith(".gguf") and not Path(model["source"]).is_dir():
        raise BuildError(
            f"{model['source']} is a GGUF file, and --reference compares only with a "
            "checkpoint in transformers' layout"
        )
    dtype = torch.float32 if model["parameters"] <= _MOST_IN_FP32 else "auto"
    opening = f"--reference needs the checkpoint {model['source']}: "
    with as_build_error(opening, OSError, ValueError, ImportError):  # of a quantiser's library
        recipe = manifest["built"]["recipe"]
        further = enumerate(recipe.get("ensemble", ()), start=1)
        revision = (recipe | {names.MEMBER.format(n): m for n, m in further})[role].get("revision")
        if "adapter" in model:  # the recipe's revision may be either's
            revision = model.get("revision")
        scheme = read_scheme(open_source(model["source"], Path(), revision))
        if scheme and scheme.method == "modelopt":  # it would take levels for weights
            raise BuildError(
                f"{model['source']} is a ModelOpt checkpoint, which transformers cannot load, "
                "so --reference has nothing to compare with"
            )
        original = load_original(  # other forms of attention may ignore a cap on the scores
            model["source"], revision, dtype=dtype, attn_implementation="eager"
        )
        if "adapter" in model:
            original = add_adapter(original, model["adapter"], model.get("adapter_revision"))
    with torch.no_grad():
        logits = original(torch.tensor([tokens])).logits[0, :, : model["vocabulary"]]
    return np.asarray(logits.float())
