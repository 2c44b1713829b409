"""DFlash against its authors' code, and through TensorRT-RTX at a published head's width.

`parity` needs `pip install --no-deps dflash==0.1.0`. Both use random weights.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import transformers
from safetensors.torch import save_file

import ssdc
from eagle3 import SIZES, write_target
from ssdc.checkpoint.source import open_source
from ssdc.drafters.dflash import DFlash
from ssdc.models import read_model
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest

TOLERANCE = 1e-4
BLOCK = 4
_SLIDING = {
    "use_sliding_window": True,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention"],
}
_SCALES = {"input_embedding_scale": 2.0, "output_multiplier": 0.8, "final_logit_softcapping": 3.0}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {  # of the layers, and of the head
    "plain": ({}, {"target_layer_ids": [1, 3, 5]}),
    "default taps, biases": ({"attention_bias": True}, {}),
    "causal window": (_SLIDING, {"target_layer_ids": [7, 2]}),
    "window that sees ahead, scales": (_SLIDING | {"is_causal": False}, _SCALES),
}
QWEN3_8B = {  # z-lab/Qwen3-8B-DFlash-b16 has five such layers
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}


@click.group(help=__doc__)
def main() -> None:
    torch.set_grad_enabled(False)


def make_head(folder: Path, layers: dict[str, Any], settings: dict[str, Any]) -> Any:
    from dflash.model import DFlashDraftModel

    own = {"block_size": BLOCK, "num_target_layers": 8, "num_hidden_layers": 2}
    keys = {"mask_token_id": 95, **settings}
    head = DFlashDraftModel(transformers.Qwen3Config(**SIZES, **own, **layers, dflash_config=keys))
    for parameter in head.parameters():
        parameter.data = (parameter.ndim == 1) + 0.15 * torch.randn_like(parameter)
    head.save_pretrained(folder / "draft")
    return head.eval()


def their_logits(head: Any, target: Any, text: list[int]) -> Any:
    """For each level after the text, from one pass with no cache."""
    states = target(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states
    block = torch.tensor([[text[-1], *[head.mask_token_id] * (BLOCK - 1)]])
    scale = head.config.dflash_config.get("input_embedding_scale", 1)
    hidden = head(
        position_ids=torch.arange(len(text) + BLOCK - 1)[None],
        noise_embedding=target.get_input_embeddings()(block) * scale,
        target_hidden=torch.cat([states[layer + 1] for layer in head.target_layer_ids], -1),
    )
    return head.compute_logits(hidden[0, 1:], target.lm_head).numpy()


@main.command()
def parity() -> None:
    """Every level at every place of a sampled text, from the caches as its rounds left them."""
    passed = True
    for case, (layers, settings) in CASES.items():
        with tempfile.TemporaryDirectory() as work:
            write_target(folder := Path(work))
            head = make_head(folder, layers, settings)
            target = transformers.AutoModelForCausalLM.from_pretrained(folder / "target")
            generator = Generator(ssdc.build(folder / "recipe.yaml", folder / "bundle"))
            result = generator.generate([5, 6, 7], max_tokens=100, temperature=2.0, seed=0)
            text, by_depth = [5, 6, 7, *result.tokens], result.stats.accepted_by_depth
            errors = [
                generator.logits(text[:end], [0] * (BLOCK - 2), role="draft")
                - their_logits(head, target, text[:end])
                for end in range(len(text), 1, -1)
            ]
        error, partial = np.abs(errors).max(), by_depth[0] - by_depth[-1]
        passed &= bool(error < TOLERANCE and partial > 2)
        print(
            f"{case}: off by at most {error:.1e} at {len(errors)} places, after {partial} partly "
            "accepted rounds"
        )
    if not passed:
        raise SystemExit(f"a case was off by over {TOLERANCE}, or had few partly accepted rounds")


@main.command()
@click.option("--precision", default="fp16", show_default=True)
def engines(precision: str) -> None:
    """The whole head for Qwen3-8B. Its target has that width, and five very thin layers."""
    thin = {"intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
    own = {"block_size": 16, "dflash_config": {"mask_token_id": 9, "target_layer_ids": [*range(5)]}}
    with tempfile.TemporaryDirectory() as work:
        write_target(folder := Path(work))  # for its tokenizer
        configs: dict[str, Any] = {"target": thin | {"tie_word_embeddings": True}, "draft": own}
        for role, more in configs.items():
            config = transformers.Qwen3Config(num_hidden_layers=5, **QWEN3_8B | more)
            config.save_pretrained(folder / role)
        target = read_model(open_source("target", folder, None))
        head = DFlash(open_source("draft", folder, None), target, 2048).tensor_shapes()
        lent = ("model.embed_tokens.weight", "lm_head.weight")
        shapes = {
            "target": target.tensor_shapes(),
            "draft": {n: head[n] for n in head.keys() - lent},
        }
        for role, tensors in shapes.items():
            values = {n: torch.randn(s, dtype=torch.bfloat16) / 50 for n, s in tensors.items()}
            save_file(values, folder / role / "model.safetensors")
        del values
        recipe = {role: {"model": role, "precision": precision} for role in configs}
        (folder / "recipe.yaml").write_text(json.dumps(recipe | {"platform": "rtx"}))
        start = time.perf_counter()
        manifest = read_manifest(ssdc.build(folder / "recipe.yaml", folder / "bundle"))
    print(f"Built in {time.perf_counter() - start:.0f} s")
    for name in ("draft", "draft.projection"):
        graph = manifest["graphs"][name]
        size = manifest["files"][graph["engine"]] / 2**20
        print(f"{name}: an engine of {size:,.0f} MiB, for {len(graph['profiles'])} shapes")


if __name__ == "__main__":
    main()
