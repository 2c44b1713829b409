"""Recurrent states and near caches, which cannot be undone by moving a length."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest

import ssdc
from ssdc_runtime import Generator, names
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check
from standins.machine import remove_gpus
from toys import checkpoints, heads, layers, parity, reference
from toys.backends import WatchedBackend

MODELS = {"qwen3_5_text": layers.QWEN3_5, "gemma4_text": layers.GEMMA4}
ON_A_GPU = [
    ("qwen3_5_text", "tensorrt", "primitives"),
    ("qwen3_5_text", "tensorrt", "fused"),
    ("qwen3_5_text", "jetpack6", "primitives"),
    ("gemma4_text", "tensorrt", "primitives"),
    ("gemma4_text", "jetpack6", "primitives"),
    ("mistral", "tensorrt", "fused"),
]
families = pytest.mark.parametrize("family", MODELS)


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


@cache
def toy_of(family):
    settings = MODELS.get(family, {"sliding_window": 9})
    return checkpoints.random_model(family=family, max_position_embeddings=4096, **settings)


@pytest.fixture(scope="module")
def bundle_of(build):
    @cache
    def bundle_of(family, is_fixed=False):
        model, tree = toy_of(family), {"speculation": parity.TREE} if is_fixed else {}
        bundle = build(model, checkpoints.blurred(model, 0.005), context=512, slots=2, **tree)
        models = read_manifest(bundle)["models"]
        models["target"]["parameters"] *= 100  # or the policy would find the draft too dear
        checkpoints.edit_json(bundle / "manifest.json", models=models)
        return bundle

    return bundle_of


def assert_greedy(model, prompt, tokens):
    rows = reference.logits(model, prompt + tokens)[len(prompt) - 1 : -1]
    assert (rows.max(axis=1) - rows[range(len(rows)), tokens]).max() < 1e-4


@families
@pytest.mark.parametrize("is_fixed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow_after_first
def test_every_mode_has_one_text_far_past_a_window(bundle_of, family, is_fixed):
    generator = Generator(bundle_of(family, True) if is_fixed else bundle_of(family), threads=1)
    prompts = [reference.random_prompt(length, length) for length in (1, 200)]
    generate = partial(generator.generate, max_tokens=150, logprobs=2, deterministic=True)
    plain = [generate(prompt, mode="plain") for prompt in prompts]
    for prompt, result in zip(prompts, plain, strict=True):
        assert_greedy(toy_of(family), prompt, result.tokens)
    for mode in ("sd", "ssd"):
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(partial(generate, mode=mode), prompts))
        assert [(r.tokens, r.logprobs) for r in results] == [(r.tokens, r.logprobs) for r in plain]
        for stats in (result.stats for result in results):
            assert 20 < stats.accepted < stats.drafted


@families
@pytest.mark.parametrize("role", ["target", "draft"])
def test_no_earlier_request_changes_a_bit(bundle_of, family, role):
    """Each goes back by some amount into the last prompt and its answer, and on with new tokens."""
    used, fresh = (Generator(bundle_of(family), threads=1) for _ in "uf")
    chance, text = random.Random(0), reference.random_prompt(150)
    for turn in range(12):
        back = chance.choice([0, 1, 5, 30, 45, 60, 120])
        text = text[: min(350, max(1, len(text) - back))] + reference.random_prompt(
            chance.randrange(70), turn
        )
        mode = chance.choice(["plain", "sd", "ssd"])
        text += used.generate(text, max_tokens=chance.randrange(1, 40), mode=mode).tokens
        for other in (257, 258):  # which takes the place of any prefix, in either slot
            fresh.logits([other], role=role)
        assert used.logits(text, role=role).tobytes() == fresh.logits(text, role=role).tobytes()


@families
@pytest.mark.parametrize("make", [heads.Medusa, heads.Eagle3])
@pytest.mark.slow
def test_other_heads_draft_for_it(tmp_path, family, make):
    model, prompt = toy_of(family), reference.random_prompt(150)
    recipe = heads.write_recipe(tmp_path, model, make(model), context=512, speculation={"depth": 3})
    generator = Generator(ssdc.build(recipe, tmp_path / "bundle"), threads=1)
    generate = partial(generator.generate, prompt, max_tokens=100, temperature=4.0, seed=1)
    assert (result := generate()).tokens == generate(mode="plain").tokens
    assert result.stats.accepted > 10


def test_a_state_that_is_half_saved_is_not_restored(bundle_of, monkeypatch):
    backend, model = WatchedBackend(), toy_of("qwen3_5_text")
    generator, copy = Generator(bundle_of("qwen3_5_text"), backend=backend), backend.copy
    generate = partial(generator.generate, max_tokens=8, mode="plain")
    prompt = reference.random_prompt(100)
    text = prompt + generate(prompt).tokens

    def copy_and_fail(to, *rest):
        copy(to, *rest)
        if to.endswith(names.SAVED.format("")):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(backend, "copy", copy_and_fail)
        with pytest.raises(KeyboardInterrupt):
            generate([*text, 1, 2, 3])
    assert_greedy(model, prompt[:-2], generate(prompt[:-2]).tokens)


def reused(generator, text):
    return len(text) - generator.generate(text, max_tokens=40).stats.prefill_tokens


def test_a_hybrid_reuses_its_last_answer_or_the_end_of_its_last_prompt(bundle_of):
    generator, prompt = Generator(bundle_of("qwen3_5_text"), 1), reference.random_prompt(130)
    text = [*prompt, *generator.generate(prompt, max_tokens=40).tokens, 5]
    assert reused(generator, text) >= 169
    assert reused(generator, [*text, 258]) == 171  # though the states had gone past it
    prompt = reference.random_prompt(130, seed=1)
    assert reused(generator, prompt) == 0
    assert reused(generator, prompt) == 129  # as when a user asks for another answer
    assert reused(generator, [*prompt[:-15], 258]) == 115
    assert reused(generator, [*prompt[:20], 258]) == 0


def test_a_near_cache_goes_back_a_little_or_starts_again(bundle_of):
    generator, prompt = Generator(bundle_of("gemma4_text"), 1), reference.random_prompt(400)
    generator.generate(prompt, max_tokens=1)
    assert reused(generator, [*prompt[:-30], 258]) == 370
    assert reused(generator, [*prompt[:100], 258]) == 0


def test_a_window_costs_the_same_in_any_context(tmp_path):
    def caches(context):
        recipe = checkpoints.write_recipe(tmp_path, toy_of("mistral"), context=context)
        return ssdc.plan(recipe)["memory"]["caches"]

    assert caches(4096) == caches(512) < 2 * 2 * 512 * 32 * 4 / 2


@families
@pytest.mark.filterwarnings("ignore:.*was edited")
def test_the_check_passes(bundle_of, family):
    assert all(each.passed for each in check(bundle_of(family)).comparisons)


@pytest.mark.slow
@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(("family", "platform", "attention"), ON_A_GPU)
def test_a_gpus_graphs_decode_past_a_window(build, family, platform, attention, slots, monkeypatch):
    """With a graph for each layer, so that shared caches and side inputs cross between graphs."""
    parity.compute_fp16_in_fp32(monkeypatch, platform)
    model, settings = toy_of(family), {"attention": attention, "slots": slots, "context": 2400}
    settings |= {"speculation": parity.TREE, "engine_size": "1KB", "platform": platform}
    bundle = build(model, checkpoints.blurred(model, 0.005), "fp16", **settings)
    assert {"near", "recurrent"} & read_manifest(bundle)["models"]["target"].keys()
    generator = parity.on_the_cpu(bundle)
    prompts = [reference.random_prompt(length, length) for length in (520, 3)][:slots]
    for mode in ("sd", "ssd"):
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(partial(generator.generate, max_tokens=50, mode=mode), prompts))
        for prompt, result in zip(prompts, results, strict=True):
            assert_greedy(model, prompt, result.tokens)
            assert result.stats.accepted > 10
    ours, theirs = parity.tree_logits(generator, model, prompts[0] + results[0].tokens)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"attention": "fused"}, "choose primitives"), ({"devices": [0, 1]}, "share their caches")],
)
def test_what_shared_caches_rule_out_is_refused_at_the_plan(tmp_path, settings, message):
    devices, model = settings.get("devices", [0]), toy_of("gemma4_text")
    attention = settings.get("attention", "auto")
    recipe = checkpoints.write_recipe(
        tmp_path, model, None, "fp16", platform="cuda", attention=attention
    )
    checkpoints.edit_section(recipe, "target", devices=devices)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.plan(recipe)
