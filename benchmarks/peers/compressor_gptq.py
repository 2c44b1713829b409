"""llm-compressor's GPTQ. It caps transformers, so this file runs in an environment of its own."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers

NAME = "llm-compressor 0.15.0, GPTQ"
GROUP = 64  # as ours for TensorRT


def quantise(work: Path, checkpoint: str, tokens: Path, output: Path) -> None:
    """Saves the layers' matrices as their rounded values."""
    from peers.peer import run_logged

    programs = work / "llm-compressor/bin"
    if not (done := programs.parent / "installed").exists():
        run_logged(work, sys.executable, "-m", "venv", programs.parent)
        ours = f"torch=={version('torch').partition('+')[0]}"
        run_logged(work, programs / "pip", "install", ours, "llmcompressor==0.15.0")
        done.touch()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    run_logged(work, programs / "python", __file__, checkpoint, tokens, output)


def _main(checkpoint: str, tokens: str, output: str) -> None:
    import datasets
    import llmcompressor
    from llmcompressor.modifiers.quantization import GPTQModifier

    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    rows = np.load(tokens)
    weights = {"num_bits": 4, "strategy": "group", "group_size": GROUP, "observer": "mse"}
    groups = {"layers": {"targets": ["Linear"], "weights": weights}}
    llmcompressor.oneshot(
        model=model,
        dataset=datasets.Dataset.from_dict({"input_ids": rows.tolist()}),
        recipe=GPTQModifier(config_groups=groups, ignore=["lm_head"], actorder="static"),
        max_seq_length=rows.shape[1],
        num_calibration_samples=len(rows),
    )
    found = {n: values for n, values in model.state_dict().items() if n.endswith("proj.weight")}
    safetensors.torch.save_file({n: values.contiguous() for n, values in found.items()}, output)


if __name__ == "__main__":
    _main(*sys.argv[1:])
