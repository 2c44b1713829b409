"""Each lowering gives transformers' logits, at every node of a tree."""

import json

import numpy as np
import onnx
import pytest

import ssdc
from ssdc.lowering.rotated_int8 import hadamard
from ssdc_runtime.bundle import checksum
from toys import checkpoints, parity, reference

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 64}
VARIANTS = {
    "grouped heads": {},
    "one head a key": {"num_key_value_heads": 4, "tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "wide heads": {"head_dim": 32, "rms_norm_eps": 0.01},
    "odd sizes": {"hidden_size": 40, "intermediate_size": 50, "head_dim": 8},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("platform", "precision", "tolerance"),
    [("cpu", "fp32", 1e-4), pytest.param("rtx", "fp16", 0.03, marks=pytest.mark.slow)],
)
@pytest.mark.slow_after_first
def test_logits_match_transformers(build, platform, precision, tolerance, variant):
    model = checkpoints.random_model(**VARIANTS[variant])
    generator = parity.on_the_cpu(
        build(model, model, platform=platform, precision=precision, speculation=parity.TREE)
    )
    for length in (1, 7, 150):  # the first puts a tree on an empty cache
        ours, theirs = parity.tree_logits(generator, model, reference.random_prompt(length, length))
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.slow
def test_bf16_graphs_match_transformers(build, monkeypatch):
    parity.build_no_engines(monkeypatch)
    model = checkpoints.random_model()
    # The reference gets the same rounded weights and rotary tables, so little else may differ.
    model.load_state_dict({name: x.bfloat16() for name, x in model.state_dict().items()})
    model.model.rotary_emb.register_forward_hook(
        lambda _, __, tables: [x.bfloat16().float() for x in tables]
    )
    bundle = build(model, model, platform="rtx", precision="bf16", speculation=parity.TREE)
    manifest = json.loads((bundle / "manifest.json").read_text().replace('"bf16"', '"fp32"'))
    for graph in manifest["graphs"].values():
        parity.widen_bf16(bundle / graph["onnx"])
        manifest["files"][graph["onnx"]] = (bundle / graph["onnx"]).stat().st_size
        manifest["checksums"][graph["onnx"]] = checksum(bundle / graph["onnx"])
    checkpoints.edit_json(bundle / "manifest.json", **manifest)
    ours, theirs = parity.tree_logits(
        parity.on_the_cpu(bundle), model, reference.random_prompt(150)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("variant", ["biases", "odd sizes"])
def test_int8_stays_close(build, variant):
    model = checkpoints.random_model(**VARIANTS[variant])
    generator = parity.on_the_cpu(build(model, model, precision="int8", speculation=parity.TREE))
    ours, theirs = parity.tree_logits(generator, model, reference.random_prompt(70))
    assert 0 < reference.mean_kl(theirs, ours) < 0.01


def test_int8_weights_cannot_saturate_a_pair_of_products(build, target):
    graph = onnx.load(build(target, precision="int8") / "target.onnx").graph
    weights = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.data_type == t.INT8]
    assert len(weights) == 9
    for weight in weights:
        for side in (np.maximum, np.minimum):  # activations are unsigned, so signs never cancel
            same_sign = side(weight.astype(int), 0)
            assert 255 * np.abs(same_sign[..., 0::2] + same_sign[..., 1::2]).max() < 2**15
        assert np.abs(weight).max() > 100


def test_the_rotation_undoes_itself():
    np.testing.assert_allclose(hadamard(32) @ hadamard(32), np.eye(32), atol=1e-6)


@pytest.mark.parametrize(
    "layout",
    [
        {"rope_theta": 500.0, "rope_scaling": None},
        {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3, **ORIGINAL}},
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 9e3, **LLAMA3, **ORIGINAL}},
        {"rope_parameters": {"rope_type": "yarn", "rope_theta": 9e3, "factor": 8.0, **ORIGINAL}},
    ],
)
def test_rope_scalings_in_both_config_layouts(tmp_path, layout):
    model = checkpoints.random_model(**json.loads(json.dumps(layout)))
    recipe = checkpoints.write_recipe(tmp_path, model, model, context=512, speculation=parity.TREE)
    checkpoints.edit_json(tmp_path / "target/config.json", **{"rope_parameters": None} | layout)
    generator = parity.on_the_cpu(ssdc.build(recipe, tmp_path / "bundle"))
    np.testing.assert_allclose(
        *parity.tree_logits(generator, model, reference.random_prompt(500)), atol=3e-4
    )


def test_the_standard_lowering_decodes_speculatively(build, target):
    bundle = build(
        target,
        checkpoints.blurred(target, 0.005),
        platform="rtx",
        precision="fp16",
        speculation=parity.TREE,
    )
    prompt = reference.random_prompt(140)
    result = parity.on_the_cpu(bundle).generate(prompt)
    rows = reference.logits(target, prompt + result.tokens)[len(prompt) - 1 : -1]
    assert len(result.tokens) == 192 - 140
    assert result.stats.accepted > 10
    assert (rows.max(axis=1) - rows[range(len(rows)), result.tokens]).max() < 0.03  # near-ties

    for path in bundle.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
        assert [(opset.domain, opset.version) for opset in onnx.load(path).opset_import] == [
            ("", 24)
        ]


def test_int4_beats_plain_rounding(build):
    model = checkpoints.random_model(intermediate_size=128, initializer_range=0.08)
    for layer in model.model.layers:  # as in real models, some inputs are small with large weights
        for norm, block in (
            (layer.input_layernorm, layer.self_attn),
            (layer.post_attention_layernorm, layer.mlp),
        ):
            norm.weight[::16] /= 8
            for name, linear in block.named_children():
                if name in ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"):
                    linear.weight[:, ::16] *= 8
    tokens = reference.random_prompt(60)
    exact = reference.logits(model, tokens)[-16:]
    ours = parity.on_the_cpu(build(model, precision="int4")).logits(tokens[:-15], tokens[-15:])

    for weight in model.model.layers.parameters():
        if weight.ndim == 2:
            blocks = weight.view(-1, 32)
            scale = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
            blocks.copy_((blocks / scale).round().clamp(-8, 7) * scale)
    assert reference.mean_kl(exact, ours) < 0.7 * reference.mean_kl(
        exact, reference.logits(model, tokens)[-16:]
    )
