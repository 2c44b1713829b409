"""DFlash's layouts and variants. test_decoding.py and test_platforms.py run it with the others."""

import json

import numpy as np
import pytest
import torch

import ssdc
from ssdc.errors import BuildError
from ssdc_runtime import Generator
from ssdc_runtime.check.comparisons import check
from standins.machine import remove_gpus
from toys import blocks, checkpoints, heads, parity, reference

SLIDING = {
    "use_sliding_window": True,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
}
VARIANTS = {
    "a causal window, scales and a cap": {
        "layers": SLIDING | {"attention_bias": True},
        "taps": (2, 0),  # the last layer's output is read after its norm
        "input_embedding_scale": 3.0,
        "output_multiplier": 0.7,
        "final_logit_softcapping": 2.0,
    },
    "a window that sees ahead": {"layers": SLIDING | {"is_causal": False}},
    "causal throughout": {"layers": {"is_causal": True}},
    "a block longer than the tree": {"block": 16},
}


def test_every_level_is_the_references_after_partly_accepted_rounds(
    generator_with, fitted, base, prompt
):
    generator, head = generator_with("dflash", "tree"), fitted("dflash")
    result = generator.generate(prompt, max_tokens=150)
    by_depth, text = result.stats.accepted_by_depth, prompt + result.tokens
    assert by_depth[0] - by_depth[-1] >= 3
    for length in range(len(text), len(prompt), -9):  # from the caches that those rounds left
        ours = generator.logits(text[:length], [1, 2], role="draft")
        theirs = [head.logits(base, text[:length], [0] * level) for level in range(3)]
        np.testing.assert_allclose(ours, np.stack(theirs), rtol=0, atol=1e-4)


@pytest.mark.parametrize("platform", ["cpu", "tensorrt"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow_after_first
def test_variants(build_head, base, monkeypatch, variant, platform):
    remove_gpus(monkeypatch)
    parity.compute_fp16_in_fp32(monkeypatch, "tensorrt")
    head = blocks.DFlash(base, **VARIANTS[variant]).requires_grad_(False)
    precision = "fp32" if platform == "cpu" else "fp16"
    bundle = build_head(head, precision, platform=platform, speculation={"depth": 2})
    logits = heads.tree_logits(parity.on_the_cpu(bundle), head, base)
    np.testing.assert_allclose(*logits, rtol=0, atol=1e-4)
    assert platform != "cpu" or check(bundle).passed


@pytest.mark.parametrize("algorithm", ["dflash", "dspark"])
@pytest.mark.slow_after_first
def test_the_layout_of_speculators(build_head, base, algorithm):
    """A DSpark with no Markov head differs only in that its root predicts too."""
    own = {"sample_from_anchor": True} if algorithm == "dspark" else {}
    head = blocks.DFlash(base, scored=list(range(0, 259, 2)), **own).requires_grad_(False)
    head.settings = {
        "speculators_model_type": algorithm,
        "transformer_layer_config": head.config.to_dict() | {"model_type": "llama"},
        "aux_hidden_state_layer_ids": [2, 1],
        "draft_vocab_size": 130,
        "block_size": 4,
        "mask_token_id": blocks.MASK,
    }
    if own:
        head.settings["markov_rank"], head.confidence_head = 0, torch.nn.Linear(64, 1)
    generator = Generator(build_head(head, speculation={"depth": 2}), threads=1)
    np.testing.assert_allclose(*heads.tree_logits(generator, head, base), rtol=0, atol=1e-4)


@pytest.mark.slow
def test_a_block_may_be_longer_than_the_context(build_head, base):
    generator = Generator(build_head(blocks.DFlash(base, block=32), context=12, slots=2))
    assert generator.generate([5], depth=3).tokens == reference.greedy(base, [5], 11)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["DFlash2DraftModel"]}, "a DFlash2, whose convolutions"),
        ({"architectures": ["Qwen3DSparkModel"], "markov_rank": 256}, "DSpark with a Markov head"),
        ({"block_size": 64}, "block_size is 64, and must be from 2 to 32"),
        ({"block_size": 3}, "depth is 3, but draft has only 2 levels in its block"),
        ({"block_size": "4"}, "block_size is '4', and must be from 2 to 32"),
        ({"dflash_config": {}}, "mask_token_id is None"),
        ({"num_target_layers": 36}, "for a target of 36 layers, and this one has 3"),
        ({"dflash_config": {"mask_token_id": 1, "target_layer_ids": [3]}}, r"layers \[4\]"),
        ({"dflash_config": [1]}, r"dflash_config is \[1\]: Input should be a valid dictionary"),
        ({"dflash_config": {"target_layer_ids": [0.5]}}, "dflash_config.target_layer_ids.0 is 0.5"),
        ({"dflash_config": {"sample_from_anchor": "no"}}, "sample_from_anchor is 'no'"),
        ({"output_multiplier": float("nan")}, "output_multiplier is nan"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000: .* or equal to 64"),
        ({"hidden_size": 128}, "was made for another target"),
        ({"num_key_value_heads": 4}, "do not fit its config"),
        (SLIDING | {"sliding_window": 3}, "sliding_window is shorter than its block"),
    ],
)
def test_a_plan_refuses_by_name(tmp_path, base, changes, message):
    recipe = heads.write_recipe(tmp_path, base, blocks.DFlash(base), speculation={"depth": 3})
    checkpoints.edit_json(tmp_path / "draft/config.json", **changes)
    with pytest.raises(BuildError, match=message):
        ssdc.plan(recipe, tmp_path / "bundle")


def test_a_plan_needs_only_the_config(tmp_path, base):
    head = blocks.DFlash(base)
    recipe = heads.write_recipe(tmp_path, base, head)
    (tmp_path / "draft/model.safetensors").unlink()
    assert "dflash_config" in json.loads((tmp_path / "draft/config.json").read_text())
    with pytest.warns(UserWarning, match="has no weights"):
        draft = ssdc.plan(recipe, tmp_path / "bundle")["models"]["draft"]
    own = sum(parameter.numel() for parameter in head.parameters())
    assert (draft["kind"], draft["parameters"]) == ("dflash", own + base.lm_head.weight.numel())
