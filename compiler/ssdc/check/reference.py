"""`ssdc check --reference`: what a bundle's precision costs, against transformers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssdc.decoder.probe import probe_tokens
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime import Generator, names
from ssdc_runtime.bundle import TOKENIZER, read_manifest

_TOKENS = 64
_MOST_IN_FP32 = 3e9  # parameters; a larger model is loaded as it is stored


@dataclass(frozen=True)
class Agreement:
    tokens: int
    kl: float  # the mean, of ours from transformers'
    top1: float


def compare_with_transformers(bundle: Path, generator: Generator) -> dict[str, Agreement]:
    try:
        import torch
    except ImportError as error:
        raise BuildError("--reference needs PyTorch: run `pip install torch`") from error
    import transformers

    manifest, agreements = read_manifest(bundle), {}
    for role, model in manifest["models"].items():
        if "features" in model:  # transformers has no heads
            continue
        tokens = probe_tokens(bundle / TOKENIZER, model["vocabulary"], generator.context, _TOKENS)
        dtype = torch.float32 if model["parameters"] <= _MOST_IN_FP32 else "auto"
        opening = f"--reference needs the checkpoint {model['source']}: "
        with as_build_error(opening, OSError, ValueError, ImportError):  # of a quantiser's library
            original = transformers.AutoModelForCausalLM.from_pretrained(
                model["source"],
                revision=manifest["built"]["recipe"][role].get("revision"),
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
            )
        with torch.no_grad():
            theirs = original(torch.tensor([tokens])).logits[0, :, : model["vocabulary"]]
        del original
        chain = manifest["tree"]["depth"] + 1 if role == names.TARGET else 1  # tokens in one pass
        rows = [
            generator.logits(tokens[: start + 1], tokens[start + 1 : start + chain], role=role)
            for start in range(0, len(tokens), chain)
        ]
        ours = torch.tensor(np.concatenate(rows)).double().log_softmax(-1)
        theirs = theirs.double().log_softmax(-1)
        agreements[role] = Agreement(
            tokens=len(tokens),
            kl=float((theirs.exp() * (theirs - ours)).sum(-1).mean()),
            top1=float((ours.argmax(-1) == theirs.argmax(-1)).double().mean()),
        )
    return agreements
