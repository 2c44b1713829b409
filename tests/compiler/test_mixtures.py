"""Mixtures of experts: their checkpoints, their forms on a GPU, their plans and their costs."""

import math

import numpy as np
import pytest
import safetensors.torch

import ssdc
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import remove_gpus
from toys import checkpoints, graphs, parity, quantised, reference

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
PROMPT = reference.random_prompt(9)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


@pytest.fixture(scope="module")
def model():
    return checkpoints.random_model(family="qwen3_moe", norm_topk_prob=True, **EXPERTS)


def narrow_and_wide(bundle):
    """The logits after each token of the prompt, from passes of one token and from one of all."""
    generator = parity.on_the_cpu(bundle)
    narrow = [generator.logits(PROMPT[: count + 1])[0] for count in range(len(PROMPT))]
    return np.stack(narrow), generator.logits(PROMPT[:1], PROMPT[1:])


@pytest.mark.filterwarnings("error::UserWarning:ssdc")
@pytest.mark.parametrize("family", ["qwen3_moe", "mixtral", "granitemoe"])
def test_banks_may_have_the_names_that_transformers_uses_within(tmp_path, family):
    model = checkpoints.random_model(family=family, **EXPERTS)
    recipe = checkpoints.write_recipe(tmp_path, model)
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert any(name.endswith("experts.gate_up_proj") for name in tensors)
    safetensors.torch.save_file(tensors, tmp_path / "target/model.safetensors")
    ours = Generator(ssdc.build(recipe, tmp_path / "bundle"), 1).logits(PROMPT)[0]
    np.testing.assert_allclose(ours, reference.logits(model, PROMPT)[-1], atol=1e-4)


def test_a_shard_may_hold_only_experts_and_a_missing_one_is_named(tmp_path, model):
    recipe, folder = checkpoints.write_recipe(tmp_path, model), tmp_path / "target"
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    del tensors["model.layers.1.mlp.experts.5.up_proj.weight"]
    shards = {name: f"{'.experts.' in name}.safetensors" for name in tensors}
    for shard in {*shards.values()}:
        own = {name: tensor for name, tensor in tensors.items() if shards[name] == shard}
        safetensors.torch.save_file(own, folder / shard)
    checkpoints.edit_json(folder / "model.safetensors.index.json", weight_map=shards)
    with pytest.raises(ssdc.BuildError, match=r"config:\s+\S+1.mlp.experts.5.up_proj.weight is mi"):
        ssdc.build(recipe, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("platform", "precision", "most_kl"),
    [
        ("tensorrt", "int4", 0.25),
        pytest.param("tensorrt", "int8", 0.01, marks=slow),
        pytest.param("jetpack6", "fp16", 1e-4, marks=slow),
    ],
)
def test_both_forms_compute_with_the_same_weights(build, model, platform, precision, most_kl):
    bundle = build(model, None, precision, platform=platform, experts="chosen")
    narrow, wide = narrow_and_wide(bundle)
    assert not np.array_equal(narrow, wide)
    np.testing.assert_allclose(narrow, wide, atol=0.03)
    assert reference.mean_kl(reference.logits(model, PROMPT), narrow) < most_kl
    with np.load(bundle / "target.probe.npz") as saved:  # what `ssdc check` trusts
        ours = parity.on_the_cpu(bundle).logits(saved["tokens"].tolist())[0]
        np.testing.assert_allclose(ours, saved["logits"][-1], atol=0.03)


@pytest.mark.filterwarnings("error::UserWarning:ssdc")
@pytest.mark.parametrize(
    ("platform", "form"),
    [
        ("tensorrt", quantised.awq()),
        pytest.param("cpu", quantised.awq(32), marks=slow),
        pytest.param("cpu", quantised.gptq(8, negative=True), marks=slow),
        pytest.param("cuda", quantised.gptq(size=32), marks=slow),
        pytest.param("tensorrt", quantised.compressed_int(8, -1, symmetric=False), marks=slow),
    ],
)
def test_a_quantised_checkpoint_keeps_its_levels(tmp_path, model, platform, form):
    recipe = checkpoints.write_recipe(tmp_path, model, None, None, platform=platform)
    expected = reference.logits(quantised.quantise(tmp_path / "target", model, form), PROMPT)
    for logits in narrow_and_wide(ssdc.build(recipe, tmp_path / "bundle")):
        assert reference.mean_kl(expected, logits) < 0.002


@slow
@pytest.mark.timeout(300, method="thread")
@pytest.mark.parametrize("precision", ["fp16", "int4", "int8"])
def test_tensorrt_rtx_reads_chosen_experts_in_place_and_stores_them_once(
    build, tmp_path, precision
):
    import gpu_kernels

    sizes = EXPERTS | {"num_experts": 64, "hidden_size": 256, "moe_intermediate_size": 1024}
    sizes |= {"num_hidden_layers": 1, "layer_types": ["full_attention"], "head_dim": 32}
    model = checkpoints.random_model(family="qwen3_5_moe_text", **sizes)
    bundle = build(model, None, precision, platform="tensorrt")
    graph = read_manifest(bundle)["graphs"]["target"]
    narrow, wide = graph["profiles"][0], graph["profiles"][-1]
    graphs.assert_engine_builds(bundle, graph | {"profiles": [narrow, wide]}, tmp_path)
    engine, weights = (tmp_path / "engine.plan").stat(), (bundle / "target.data").stat()
    assert engine.st_size < weights.st_size + (7 << 20)  # each shape adds about 3 MiB
    kernels = gpu_kernels.list_kernels(EngineBuilder(), bundle, graph, narrow)
    written = [math.prod(tensor.shape) for kernel in kernels for tensor in kernel.outputs]
    assert narrow["width"] * 2 * 2 * 1024 in written  # the gates and values of each token's two
    assert max(written) < 256 * 1024


@slow
@pytest.mark.parametrize(
    ("platform", "precision", "margin"), [("cuda", "fp16", 0.3), ("cpu", "fp32", 0.001)]
)
def test_the_check_allows_for_a_tie_between_experts_only_in_16_bits(
    build, model, platform, precision, margin
):
    report = check(build(model, model, precision, platform=platform, speculation=parity.TREE))
    assert report.passed
    assert min(comparison.margin for comparison in report.comparisons) == margin


def test_experts_in_activation_order_are_rounded_again_with_a_warning(tmp_path, model):
    recipe = checkpoints.write_recipe(tmp_path, model, None, "int8")
    exact = quantised.quantise(tmp_path / "target", model, quantised.gptq(4, 32, desc_act=True))
    with pytest.warns(UserWarning, match="groups that differ by expert, so 4 matrices are rounded"):
        bundle = ssdc.build(recipe, tmp_path / "bundle")
    assert reference.mean_kl(reference.logits(exact, PROMPT), narrow_and_wide(bundle)[1]) < 0.01


def test_the_plan_counts_all_experts_and_those_of_a_token(tmp_path, model):
    plan = ssdc.plan(checkpoints.write_recipe(tmp_path, model))
    total, expert = sum(p.numel() for p in model.parameters()), 3 * 64 * 64
    assert plan["models"]["target"]["parameters"] == total
    assert plan["models"]["target"]["active_parameters"] == total - 2 * 6 * expert
    assert plan["memory"]["weights"] > 4 * total


@pytest.mark.parametrize(
    ("settings", "config", "problem"),
    [
        ({"platform": "cuda", "experts": "chosen"}, {}, "experts is chosen, .* cuda .* choose all"),
        ({}, {"moe_intermediate_size": 24}, "48 outputs for each expert, .* multiple of 32"),
        ({}, {"num_experts_per_tok": 9}, "cannot choose 9 of 8 experts"),
        ({}, {"num_experts_per_tok": 0}, "cannot choose 0 of 8 experts"),
        ({}, {"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
    ],
)
def test_the_plan_refuses_what_cannot_run(tmp_path, model, settings, config, problem):
    recipe = checkpoints.write_recipe(tmp_path, model, None, None, **settings)
    checkpoints.edit_json(tmp_path / "target/config.json", **config)
    with pytest.raises(ssdc.BuildError, match=problem):
        ssdc.plan(recipe)


def test_the_policy_drafts_less_where_a_wider_tree_reads_more_experts(build, tmp_path):
    sizes = EXPERTS | {"num_experts": 64, "num_hidden_layers": 1}
    model = checkpoints.random_model(family="qwen3_moe", **sizes)
    bundle = build(model, checkpoints.blurred(model))
    models = read_manifest(bundle)["models"]
    reads, expert = models["target"].pop("reads"), 3 * 64 * 64
    assert reads[0] == models["target"]["parameters"] - 62 * expert
    assert reads[1] - reads[0] == 2 * expert * 62 / 64  # the second token's may be the first's

    def nodes_a_round(**entries):
        target = models["target"] | {"parameters": reads[0]} | entries
        edited = models | {"target": target, "draft": models["draft"] | {"reads": [1]}}
        generator = Generator(checkpoints.edited_bundle(bundle, tmp_path, models=edited), 1)
        options = {"temperature": 0.5, "seed": 1, "verify": "rejection"}  # so no timing enters
        stats = generator.generate(PROMPT, max_tokens=60, **options).stats
        return stats.drafted / stats.rounds

    assert 0 < nodes_a_round(reads=reads) < 0.5 * nodes_a_round()
