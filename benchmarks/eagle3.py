"""Compare our EAGLE-3 logits with those of the `speculators` package, on tiny heads that it saves.

PYTHON is the interpreter of an environment that has speculators 0.9.0.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import tokenizers
import torch
import transformers

import ssdc
from ssdc_runtime import Generator

TOLERANCE = 2e-4
DEPTH = 3
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "eos_token_id": None,
}
_SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 0}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {  # of the layers, and of the head
    "llama": ({}, {}),
    "norm before residual": ({"attention_bias": True}, {"norm_before_residual": True}),
    "qwen3, norm before fc": ({"model_type": "qwen3"}, {"norm_before_fc": True}),
    "two layers, fc norm, norm output": (
        {"num_hidden_layers": 2},
        {"fc_norm": True, "norm_output": True},
    ),
    "sliding window": ({"model_type": "qwen3", **_SLIDING}, {}),
}


def write_order(folder: Path, case: str, **more: list[int]) -> None:
    layers, settings = CASES[case]
    order = {
        "layers": {"model_type": "llama", "num_hidden_layers": 1, **SIZES, **layers},
        "settings": {
            "draft_vocab_size": 80,
            "eagle_aux_hidden_state_layer_ids": [2, 4, 5],
            **settings,
        },
    }
    (folder / "order.json").write_text(json.dumps(order | more))


def write_target(folder: Path) -> None:
    torch.manual_seed(1)
    config = transformers.LlamaConfig(num_hidden_layers=8, initializer_range=0.15, **SIZES)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "target")
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(config.vocab_size)}, "w0")
    tokenizers.Tokenizer(words).save(str(folder / "target/tokenizer.json"))
    recipe = {"target": "target", "draft": "draft", "platform": "cpu", "context": 128}
    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"speculation": {"depth": DEPTH}}))


def decode(folder: Path) -> tuple[list[int], dict[int, Any], int]:
    """A sampled text, our logits at its places, and the number of partly accepted rounds.

    The places go from the end, so that each finds the caches as the rounds left them.
    """
    generator, prompt = Generator(ssdc.build(folder / "recipe.yaml", folder / "bundle")), [5, 6, 7]
    result = generator.generate(prompt, max_tokens=60, temperature=2.0, seed=0)
    text, by_depth = prompt + result.tokens, result.stats.accepted_by_depth
    logits = {
        end: generator.logits(text[:end], text[end : end + DEPTH], role="draft")
        for end in range(len(text) - DEPTH, 1, -1)
    }
    return text, logits, by_depth[0] - by_depth[-1]


@click.command(help=__doc__)
@click.argument("python", type=click.Path(exists=True))
def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        folders = {case: Path(work, str(index)) for index, case in enumerate(CASES)}
        script = Path(__file__).parent / "peers/speculators_heads.py"

        def run_theirs() -> None:
            eager = os.environ | {"TORCH_COMPILE_DISABLE": "1"}
            subprocess.run([python, "-P", script, *folders.values()], check=True, env=eager)

        for case, folder in folders.items():
            write_target(folder)
            write_order(folder, case)
        run_theirs()
        decoded = {case: decode(folder) for case, folder in folders.items()}
        for case, folder in folders.items():
            write_order(folder, case, text=decoded[case][0])
        run_theirs()

        passed = True
        for case, (_, logits, partial) in decoded.items():
            with np.load(folders[case] / "theirs.npz") as saved:
                theirs, scored = saved["logits"], saved["scored"]
            # Its training pass leaves a window where it was at the root, and decoding moves it on.
            steps = 1 if case == "sliding window" else DEPTH + 1
            error = max(
                abs(x[:, scored] - theirs[:, end - 2])[:steps].max() for end, x in logits.items()
            )
            passed &= bool(error < TOLERANCE and partial)
            print(
                f"{case}: off by at most {error:.1e} in {steps} steps from each of "
                f"{len(logits)} places, after {partial} partly accepted rounds"
            )
    if not passed:
        raise SystemExit(f"a case was off by over {TOLERANCE}, or had no partly accepted round")


if __name__ == "__main__":
    main()
