"""Several targets, whose weighted mixture is what the output follows."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ssdc
from ssdc.check.reference import compare_with_transformers
from ssdc.errors import BuildError
from ssdc.recipe import read_recipe
from ssdc_runtime import Generator, NumericError
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import remove_gpus
from toys import checkpoints, heads, layers, masks, oddities, parity, reference, translations
from toys.backends import WatchedBackend

SAMPLES = 1500
PROMPT = reference.random_prompt(5)
CASES = {  # the weights of the further members, and the recipe's other keys
    "the draft is a member": ({"draft": 0.3, "other": 0.25}, {"slots": 2}),
    "the draft is not": ({"other": 0.4}, {"speculation": parity.TREE}),
}
cases = pytest.mark.parametrize("case", CASES)


@cache
def models():
    first = checkpoints.random_model(vocab_size=264, intermediate_size=128)  # which has padding
    other = checkpoints.random_model(seed=5, family="qwen3_5_text", **layers.QWEN3_5)
    return {"target": first, "draft": checkpoints.blurred(first), "other": other}


def mixture_of(weights):
    """It can stand for a model in `toys.reference`."""

    def forward(tokens):
        total = torch.zeros(*tokens.shape, 264, dtype=torch.float64)
        for name, weight in {"target": 1 - sum(weights.values()), **weights}.items():
            known = tokens * (tokens < models()[name].config.vocab_size)
            own = models()[name](known).logits.double().softmax(-1)
            total[..., : own.shape[-1]] += weight * own
        return SimpleNamespace(logits=total.log())

    return forward


def write_recipe(folder, weights, precision="fp32", **settings):
    checkpoints.save(models()["other"], folder / "other")
    members = [{"model": name, "weight": weight} for name, weight in weights.items()]
    pair = models()["target"], models()["draft"]
    return checkpoints.write_recipe(folder, *pair, precision, ensemble=members, **settings)


@pytest.fixture(scope="module")
def bundle_of(tmp_path_factory):
    @cache
    def bundle_of(case):
        folder, (weights, settings) = tmp_path_factory.mktemp("ensemble"), CASES[case]
        bundle = ssdc.build(write_recipe(folder, weights, **settings), folder / "bundle")
        listed = read_manifest(bundle)["models"]
        listed["target"]["parameters"] *= 100  # or the policy would find the draft too dear
        checkpoints.edit_json(bundle / "manifest.json", models=listed)
        return bundle

    return bundle_of


@cases
@pytest.mark.slow_after_first
def test_every_mode_has_the_mixtures_text_and_its_probabilities(bundle_of, case):
    generator, mixed = Generator(bundle_of(case), threads=1), mixture_of(CASES[case][0])
    prompts = [PROMPT, reference.random_prompt(100, 1)]
    generate = partial(generator.generate, max_tokens=60, logprobs=2, ignore_eos=True)
    modes = [{"deterministic": True}, {}, {"depth": 3}]
    modes += [{"mode": "ssd"}] * ("draft" not in CASES[case][0])
    for options in ({}, {"temperature": 0.7, "seed": 1}):
        plain = [generate(prompt, mode="plain", **options) for prompt in prompts]
        for prompt, result in zip(prompts, plain, strict=True):
            rows = reference.logits(mixed, prompt + result.tokens)[len(prompt) - 1 : -1]
            chosen = rows[range(60), result.tokens]
            np.testing.assert_allclose([at.logprob for at in result.logprobs], chosen, atol=1e-4)
            assert options or (rows.max(axis=1) - chosen).max() < 1e-4
        for mode in modes:
            with ThreadPoolExecutor(2) as pool:
                results = list(pool.map(partial(generate, **mode, **options), prompts))
            for result, expected in zip(results, plain, strict=True):
                assert (result.tokens, result.logprobs) == (expected.tokens, expected.logprobs)
                assert not mode or 3 < result.stats.accepted < result.stats.drafted


def test_a_prompt_is_scored_by_the_mixture_and_masks_apply_to_it(bundle_of):
    case, prompt = next(iter(CASES)), reference.random_prompt(80)
    generator = Generator(bundle_of(case), threads=1)
    expected = reference.logits(mixture_of(CASES[case][0]), prompt)[range(79), prompt[1:]]
    for _ in range(2):  # the second finds it in the caches
        scored = generator.generate(prompt, max_tokens=3, prompt_logprobs=0).prompt_logprobs
        np.testing.assert_allclose([at.logprob for at in scored if at], expected, atol=1e-4)
    start = partial(masks.start, generator, PROMPT, max_tokens=30, temperature=0.8, seed=3)
    assert masks.finish(start(deterministic=True)) == masks.finish(start(mode="plain"))


def test_what_only_a_member_must_compute_again_is_counted(bundle_of):
    generator, text = Generator(bundle_of("the draft is a member")), reference.random_prompt(180)
    generator.generate(text, max_tokens=1)
    prompt = [*text[:100], 1, 2, 3]  # too far back for the hybrid
    result = generator.generate(prompt, max_tokens=5, logprobs=1)
    assert result.stats.prefill_tokens == len(prompt)
    afresh = generator.generate(prompt, max_tokens=5, logprobs=1, deterministic=True)
    assert result.logprobs == afresh.logprobs


def test_a_draft_that_is_a_member_is_stored_once_and_scores_each_token_once(bundle_of):
    bundle, scored = bundle_of("the draft is a member"), []
    assert [*read_manifest(bundle)["models"]] == ["target", "draft", "ensemble2"]

    class Backend(WatchedBackend):
        def write(self, buffer, offset, data):
            if buffer == "draft.places":  # of the real tokens, and then the last again as padding
                scored.append(len({*np.frombuffer(data, np.int32)}))
            return super().write(buffer, offset, data)

    generator = Generator(bundle, backend=Backend())
    scored.clear()
    stats = generator.generate(PROMPT, max_tokens=50, depth=3, ignore_eos=True).stats
    assert stats.accepted > 3
    assert sum(scored) == len(PROMPT) + stats.rounds + stats.drafted
    with pytest.raises(ValueError, match="is a member of its ensemble"):
        generator.generate(PROMPT, mode="ssd")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "verify"),
    [
        ("the draft is a member", "rejection"),
        ("the draft is a member", "coupled"),
        ("the draft is not", "rejection"),
    ],
)
def test_sampled_text_has_the_mixtures_distribution(bundle_of, case, verify):
    generator, options = Generator(bundle_of(case), threads=1), {"temperature": 1.0, "top_k": 3}
    settings = {"max_tokens": 4, "verify": verify, "ignore_eos": True, **options}
    results = [generator.generate(PROMPT, seed=seed, **settings) for seed in range(SAMPLES)]
    assert verify == "coupled" or 0.2 < np.mean([each.stats.accepted for each in results]) < 1.9
    samples = [tuple(result.tokens) for result in results]

    def p_value(weights):
        exact = reference.sequence_probabilities(
            mixture_of(weights), PROMPT, 4, options, 5 / SAMPLES
        )
        return reference.chi_square(samples, exact)

    assert p_value(CASES[case][0]) > 1e-3
    assert p_value({}) < 1e-9  # so the test can tell the mixture from the first target


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "precision"), [("cpu", "fp32"), ("tensorrt", "fp16"), ("jetpack6", "fp16")]
)
def test_the_check_passes_on_each_lowering(tmp_path, monkeypatch, platform, precision):
    remove_gpus(monkeypatch)
    weights, settings = {"other": 0.5, "draft": 0.2}, {"speculation": {"depth": 2, "nodes": 4}}
    settings["slots"] = 1 + (platform != "jetpack6")
    recipe = write_recipe(tmp_path, weights, precision, platform=platform, **settings)
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    report, generator = check(bundle), parity.on_the_cpu(bundle)
    assert report.passed, [each for each in report.comparisons if not each.passed]
    assert "ensemble1: saved logits" in [each.name for each in report.comparisons]
    assert generator.generate(PROMPT, max_tokens=40).stats.accepted > 0
    if platform == "cpu":
        assert max(each.kl for each in compare_with_transformers(bundle, generator).values()) < 1e-6
        ssdc.build(recipe, bundle, force=True)  # it owns all that it wrote
        return
    pytest.importorskip("tensorrt_rtx")
    builder = EngineBuilder()
    builder.build(bundle, read_manifest(bundle)["graphs"]["ensemble.mix"], tmp_path / "mix.plan")
    assert builder.messages == []


@pytest.mark.slow
def test_heads_draft_for_it_and_a_members_overflow_fails_only_its_request(tmp_path, target):
    checkpoints.save(oddities.overflowing(258, head_dim=8), tmp_path / "other")
    members = [{"model": "other", "weight": 0.1}]
    recipe = heads.write_recipe(tmp_path, target, heads.Medusa(target), ensemble=members)
    generator = Generator(ssdc.build(recipe, tmp_path / "bundle"), threads=1)
    expected = generator.generate(PROMPT, max_tokens=8, mode="plain").tokens
    with pytest.raises(NumericError, match="the ensemble's logits"):
        generator.generate([*PROMPT, 258, 3])
    assert generator.generate(PROMPT, max_tokens=8, depth=2).tokens == expected


@pytest.mark.parametrize("weight", ["0.3", ".3", "30%", "30 %", "3/10", "'0,3'", "3e-1"])
def test_a_weight_as_people_write_it(tmp_path, weight):
    (tmp_path / "r.yaml").write_text(f"target: a\nensemble:\n- model: b\n  weight: {weight}\n")
    assert read_recipe(tmp_path / "r.yaml").ensemble[0].weight == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("[{model: b, weight: 0.5}, {model: c, weight: 0.5}]", "add up to 1, and must leave"),
        ("[{model: b, weight: 30}]", "ensemble.0.weight: Input should be less than 1"),
        ("[{model: b, weight: 0}]", "greater than 0"),
        ("[{model: b, weight: .nan}]", "ensemble.0.weight"),
        ("[{model: b, weight: half}]", "is not a share"),
        ("[{model: b}]", "weight: this key is required"),
        ("[{model: b, wieght: 0.1}]", "did you mean `weight`"),
        ("[b]", "must be a section with model"),
        ("{model: b, weight: 0.1}", "must be a list"),
        (str([{"model": "b", "weight": 0.1}] * 8), "at most 7"),
    ],
)
def test_a_bad_ensemble_is_refused_by_name(tmp_path, members, message):
    (tmp_path / "r.yaml").write_text(f"target: a\nensemble: {members}\n")
    with pytest.raises(BuildError, match=message):
        read_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("draft", "member", "role"),
    [
        ("{model: b, precision: int8}", "model: ./b/", "draft"),
        ("{model: b, precision: int8}", "model: b, precision: INT8, cache: null", "draft"),
        ("{model: b, precision: int8}", "model: b, precision: int4", "ensemble1"),
        ("b", "model: b, adapter: lora", "ensemble1"),
        ("{kind: mtp}", "model: a", "ensemble1"),
    ],
)
def test_which_member_is_the_draft_never_changes_with_the_settings(tmp_path, draft, member, role):
    (tmp_path / "r.yaml").write_text(
        f"target: a\ndraft: {draft}\nensemble: [{{{member}, weight: 0.1}}]"
    )
    recipe = read_recipe(tmp_path / "r.yaml")
    alike = {n: part.model_copy(update={"precision": "int4"}) for n, part in recipe.models.items()}
    assert [*recipe.members] == [*recipe.changed(alike).members] == [role]


def test_a_plan_counts_members_and_refuses_another_tokenizer(tmp_path):
    members = [{"model": "./draft/", "weight": 0.2, "precision": "int8"}]
    recipe = checkpoints.write_recipe(tmp_path, *translations.models()[:1] * 2, ensemble=members)
    with pytest.warns(UserWarning, match="will be computed twice"):
        assert [*ssdc.plan(recipe, tmp_path / "b")["models"]] == ["target", "draft", "ensemble1"]

    recipe = translations.write_recipe(tmp_path, ensemble=[{"model": "draft", "weight": 0.2}])
    with pytest.raises(BuildError, match="draft cannot be a member of the ensemble"):
        ssdc.plan(recipe, tmp_path / "b")
    checkpoints.edit_section(recipe, "draft", vocabulary=None)
    with pytest.raises(BuildError, match="a member of the ensemble and the target have different"):
        ssdc.plan(recipe, tmp_path / "b")
