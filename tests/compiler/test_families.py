"""Every family gives transformers' logits at every node of a tree, on every lowering."""

import copy
import json
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import ssdc
from ssdc.checkpoint.weights import Weight
from ssdc.models import FAMILIES
from ssdc.models.llama import Llama
from ssdc.models.rope import Rope
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from standins.machine import remove_gpus
from toys import checkpoints, graphs, parity, quantised, reference
from toys.families import LONGROPE, MODELS, smooth_toy_of, toy_of

NEW = [family for family in MODELS if family != "llama"]  # which test_lowerings.py covers
QUICK = ("mistral", "phi3", "gemma3_text")
ON_EVERY_LOWERING = [f if f in QUICK else pytest.param(f, marks=pytest.mark.slow) for f in NEW]


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


def assert_matches(generator, model, tolerance, lengths=(1, 7, 150)):
    for length in lengths:
        ours, theirs = parity.tree_logits(generator, model, reference.random_prompt(length, length))
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


def test_every_family_is_tested():
    assert {*(name.split()[0] for name in MODELS), "gemma3"} == {*FAMILIES}


@pytest.mark.parametrize("family", NEW)
@pytest.mark.slow_after_first
def test_fp32_decodes_as_transformers_does(build, family):
    model = toy_of(family)
    bundle = build(model, checkpoints.blurred(model, 0.01), speculation=parity.TREE)
    generator, prompt = Generator(bundle, threads=1), reference.random_prompt(66)
    assert_matches(generator, model, 1e-4)
    result = generator.generate(prompt, max_tokens=30)
    rows = reference.logits(model, prompt + result.tokens)[len(prompt) - 1 : -1]
    assert result.tokens == rows.argmax(axis=1).tolist()
    assert result.stats.accepted > 5
    with np.load(bundle / "target.probe.npz") as saved:  # what `ssdc check` trusts
        expected = reference.logits(model, saved["tokens"].tolist())[-len(saved["logits"]) :]
        np.testing.assert_allclose(saved["logits"], expected, atol=1e-4)


@pytest.mark.parametrize("family", ON_EVERY_LOWERING)
@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6"])  # cuda's fp16 is tensorrt's
def test_fp16_matches_transformers(build, family, platform):
    model = smooth_toy_of(family)
    bundle = build(model, None, "fp16", platform=platform)
    assert_matches(parity.on_the_cpu(bundle), model, 0.03, lengths=(1, 150))


@pytest.mark.parametrize("family", ON_EVERY_LOWERING)
@pytest.mark.parametrize(
    ("platform", "precision", "most_kl"),
    [("cpu", "int8", 0.01), ("cuda", "int8", 0.01), ("cpu", "int4", 0.25)],
)
@pytest.mark.slow_after_first
def test_rounded_weights_stay_close(build, family, platform, precision, most_kl):
    model = smooth_toy_of(family)
    generator = parity.on_the_cpu(build(model, None, precision, platform=platform))
    ours, theirs = parity.tree_logits(generator, model, reference.random_prompt(80))
    assert 0 < reference.mean_kl(theirs, ours) < most_kl


@pytest.mark.parametrize("family", ["phi3", "gemma3_text"])  # fused matrices; a tied head
def test_a_quantised_checkpoint_may_be_of_any_family(tmp_path, family):
    recipe = checkpoints.write_recipe(tmp_path, toy_of(family), None, None)
    model = quantised.quantise(tmp_path / "target", toy_of(family), quantised.awq())
    generator = Generator(ssdc.build(recipe, tmp_path / "bundle"), threads=1)
    ours, theirs = parity.tree_logits(generator, model, reference.random_prompt(80))
    assert reference.mean_kl(theirs, ours) < 0.002


@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("family", ON_EVERY_LOWERING)
def test_tensorrt_rtx_builds_the_decoder(build, tmp_path, family):
    bundle = build(toy_of(family), None, "fp16", platform="tensorrt")
    graph = read_manifest(bundle)["graphs"]["target"]
    graphs.assert_engine_builds(bundle, graph | {"profiles": graph["profiles"][1:2]}, tmp_path)


@pytest.mark.parametrize("family", ["mistral", "ministral3"])
def test_sliding_windows_hold_in_slots_and_under_ssd(build, family):
    model = toy_of(family)
    generator = Generator(build(model, model, slots=2, speculation=parity.TREE), threads=1)
    prompts = [reference.random_prompt(length, length) for length in (2, 70)]
    expected = [reference.greedy(model, prompt, 25) for prompt in prompts]
    for mode in ("sd", "ssd"):
        generate = partial(generator.generate, max_tokens=25, mode=mode, fallback="redraft")
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(generate, prompts))
        assert [result.tokens for result in results] == expected
    # Every chain of 4 is accepted whole, so the draft's windows hold too.
    assert all(result.stats.rounds <= 6 for result in results)


def test_a_draft_may_be_of_another_family(build):
    target = toy_of("mistral")
    draft = checkpoints.random_model(family="qwen2", intermediate_size=128, vocab_size=300)
    for name, parameter in draft.named_parameters():  # so that it is often right
        shared = target.state_dict().get(name, torch.zeros_like(parameter))
        parameter[: len(shared)] = shared
    generator = Generator(build(target, draft, speculation=parity.TREE), threads=1)
    result = generator.generate([5], max_tokens=30)
    assert result.tokens == reference.greedy(target, [5], 30)
    assert 0 < result.stats.accepted < result.stats.drafted


def test_a_context_past_the_original_takes_the_long_factors_and_says_so(build):
    model = toy_of("phi3")
    with pytest.warns(UserWarning, match="over 256.*long rotary factors"):
        bundle = build(model, context=400)
    assert_matches(Generator(bundle, threads=1), model, 3e-4, lengths=[300])


def test_yarn_extends_the_context_past_the_configs_own_limit(build):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 48}
    model = checkpoints.random_model(
        family="qwen2", max_position_embeddings=48, rope_parameters=yarn | {"rope_theta": 1e4}
    )
    assert_matches(Generator(build(model, context=192), threads=1), model, 1e-4, lengths=[150])
    with pytest.raises(ssdc.BuildError, match="only 192 positions"):
        build(model, context=193)


@pytest.mark.parametrize(
    ("family", "older"),
    [
        ("qwen2", {"rope_theta": 1e4}),
        ("smollm3", {"rope_theta": 2e6}),
        (
            "gemma3_text",
            {
                "rope_theta": 1e5,
                "rope_local_base_freq": 100.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
                "sliding_window_pattern": 2,
            },
        ),
    ],
)
def test_a_config_from_transformers_4_means_the_same(tmp_path, family, older):
    recipe = checkpoints.write_recipe(tmp_path, toy_of(family))
    path = tmp_path / "target/config.json"
    newer = ("rope_parameters", "layer_types", "_sliding_window_pattern", "dtype")
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in newer}
    path.write_text(json.dumps(config | older))
    generator = Generator(ssdc.build(recipe, tmp_path / "bundle"), threads=1)
    assert_matches(generator, toy_of(family), 1e-4, lengths=[90])


def test_phi_is_read_without_the_code_that_it_ships(tmp_path):
    recipe = checkpoints.write_recipe(tmp_path, toy_of("phi3"))
    (tmp_path / "target/own.py").write_text("raise SystemExit('the code ran')")
    code = {"AutoConfig": "own.Config", "AutoTokenizer": ["own.Tokenizer", "own.Tokenizer"]}
    older = {"type": "su"} | {key: LONGROPE[key] for key in ("short_factor", "long_factor")}
    checkpoints.edit_json(
        tmp_path / "target/config.json",
        auto_map=code,
        rope_parameters=None,
        rope_scaling=older,
        partial_rotary_factor=0.5,
    )
    checkpoints.edit_json(tmp_path / "target/tokenizer_config.json", auto_map=code)
    generator = Generator(ssdc.build(recipe, tmp_path / "bundle"), threads=1)
    assert_matches(generator, toy_of("phi3"), 1e-4, lengths=[90])


def test_gemma_fits_fp16_though_its_residual_stream_does_not(build):
    model = checkpoints.random_model(family="gemma3_text", **MODELS["gemma3_text"])
    for name, parameter in model.named_parameters():
        if ".post_" in name:
            parameter *= 1e5
    prompt = reference.random_prompt(20)
    states = model(torch.tensor([prompt]), output_hidden_states=True).hidden_states
    assert states[1].abs().max() > 65504
    bundle = build(model, None, "fp16", platform="cuda")
    assert_matches(parity.on_the_cpu(bundle), model, 0.03, lengths=[20])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_gemma_with_a_vision_tower_is_read_as_its_language_model(tmp_path, prefix):
    model = toy_of("gemma3_text")
    recipe, folder = checkpoints.write_recipe(tmp_path, model), tmp_path / "target"
    text = json.loads((folder / "config.json").read_text())
    transformers.Gemma3Config(text_config=text).save_pretrained(folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    tensors = {name.replace("model.", prefix, 1): tensor for name, tensor in tensors.items()}
    (folder / "model.safetensors").unlink()
    safetensors.torch.save_file(
        tensors | {"vision_tower.bias": torch.ones(2)}, folder / "text.safetensors"
    )
    shards = dict.fromkeys(tensors, "text.safetensors") | {"vision_tower.w": "unneeded.safetensors"}
    checkpoints.edit_json(folder / "model.safetensors.index.json", weight_map=shards)
    assert_matches(Generator(ssdc.build(recipe, tmp_path / "bundle")), model, 1e-4, lengths=[9])
    parameters = ssdc.plan(recipe)["models"]["target"]["parameters"]
    assert parameters == sum(math.prod(tensor.shape) for tensor in tensors.values())


def test_a_plan_computes_no_rotary_tables(tmp_path, monkeypatch):
    asked, tables = set(), Rope.tables
    monkeypatch.setattr(Rope, "tables", lambda rope, n: asked.add(n) or tables(rope, n))
    ssdc.plan(checkpoints.write_recipe(tmp_path, toy_of("qwen3")))
    assert asked == {0}


def test_a_family_may_write_out_its_own_activation(build, monkeypatch):
    class Rectified(FAMILIES["llama"]):
        required = {}  # noqa: RUF012

        def activate(self, x):
            return x.apply("Relu")

    monkeypatch.setitem(FAMILIES, "llama", Rectified)
    model = checkpoints.random_model(hidden_act="relu")
    assert_matches(Generator(build(model, model, speculation=parity.TREE)), model, 1e-4, [7])


def test_a_family_may_scale_its_queries(build, target, monkeypatch):
    monkeypatch.setattr(Llama, "query_scale", 0.25)
    scaled, prompt = copy.deepcopy(target), reference.random_prompt(9)
    for layer in scaled.model.layers:
        layer.self_attn.scaling *= 0.25
    ours = Generator(build(target), 1).logits(prompt)[0]
    np.testing.assert_allclose(ours, reference.logits(scaled, prompt)[-1], atol=1e-4)


def test_a_factor_is_never_dropped_from_quantised_levels():
    weight = Weight("q_proj", (2, 2), np.dtype("f2"), factor=0.5)
    with pytest.raises(ssdc.BuildError, match="q_proj is quantised"):
        next(weight.levels(2))
