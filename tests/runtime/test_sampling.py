"""Sampled sequences have the target's own distribution. Seeds are fixed, so no test is flaky."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ssdc.graphs.sampler import STANDARD
from ssdc.platforms import PLATFORMS
from ssdc_runtime import Generator
from toys import checkpoints, reference
from toys.backends import WatchedBackend

PROMPT = reference.random_prompt(4)
SAMPLES = 1500
SIGNIFICANCE = 1e-3
both_rules = pytest.mark.parametrize("verify", ["rejection", "coupled"])

# The first token is the prompt's and the last is never drafted, so six reach a depth of four.
TOP_2 = (6, {"temperature": 1.0, "top_k": 2})
CASES = {
    "top-k": TOP_2,
    "temperature": (4, {"temperature": 0.15}),
    "top-p": (4, {"temperature": 0.5, "top_p": 0.4}),
    "min-p": (4, {"temperature": 1.0, "min_p": 0.6}),
    "together": (
        4,
        {"temperature": 0.8, "top_k": 5, "top_p": 0.8, "min_p": 0.3, "presence_penalty": -1.0},
    ),
}


@pytest.fixture(scope="module")
def p_value(target):
    @cache
    def exact(length, options):
        return reference.sequence_probabilities(target, PROMPT, length, dict(options), 5 / SAMPLES)

    def p_value(generator, length, options, deepest=None, **settings):
        results = [
            generator.generate(PROMPT, max_tokens=length, seed=seed, **options, **settings)
            for seed in range(SAMPLES)
        ]
        samples = [tuple(result.tokens) for result in results]
        if settings.get("mode") != "plain":  # both outcomes of a trial must be common
            accepted = [result.stats.accepted for result in results]
            assert max(accepted) == (deepest or length - 2)
            assert np.mean(accepted) < 0.95 * (length - 2)
        return reference.chi_square(samples, exact(length, tuple(options.items())))

    return p_value


@both_rules
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow_after_first
def test_trees_keep_the_distribution(toy, p_value, case, verify):
    assert p_value(toy("partial", "tree"), *CASES[case], verify=verify) > SIGNIFICANCE


@both_rules
@pytest.mark.slow_after_first
def test_chains_keep_the_distribution(toy, p_value, verify):
    assert p_value(toy("partial", "chain"), *TOP_2, verify=verify) > SIGNIFICANCE


@pytest.mark.slow
@pytest.mark.parametrize("fallback", ["redraft", "lookup"])
@pytest.mark.parametrize(
    ("verify", "saguaro"), [("rejection", 0), ("rejection", 0.5), ("rejection", 1), ("coupled", 1)]
)
def test_ssd_keeps_the_distribution(toy, target, fallback, verify, saguaro):
    # The prompt has all that the answer begins with, so that lookup has something to offer.
    options, length = {"temperature": 1.0, "top_k": 2}, 6
    likely = reference.sequence_probabilities(target, PROMPT, 2, options, 0.01)
    prompt = [token for sequence in likely for token in sequence] * 2 + PROMPT
    settings = {
        "fallback": fallback,
        "verify": verify,
        "saguaro": saguaro,
        "depth": 2,
        "guesses": 3,
    }
    results = [
        toy("partial", "chain").generate(
            prompt, max_tokens=length, seed=seed, mode="ssd", **settings, **options
        )
        for seed in range(SAMPLES)
    ]
    for count in ("cache_hits", "cache_misses", "accepted"):
        assert sum(getattr(result.stats, count) for result in results) > SAMPLES / 10
    exact = reference.sequence_probabilities(target, prompt, length, options, 5 / SAMPLES)
    assert reference.chi_square([tuple(r.tokens) for r in results], exact) > SIGNIFICANCE


def test_plain_decoding_has_the_distribution(toy, p_value):
    assert p_value(toy("partial", "chain"), *TOP_2, mode="plain") > SIGNIFICANCE


def without_noise(settings):
    values = np.frombuffer(settings, np.float32).copy()
    values[1] = 0
    return values.tobytes()


@pytest.mark.parametrize(
    ("fault", "deepest"),
    [
        pytest.param(
            {"verify.uniforms": lambda data: bytes(len(data))}, 4, id="accepts all it could"
        ),
        pytest.param({"propose.settings": without_noise}, 3, id="judges ranked children as drawn"),
    ],
)
@pytest.mark.slow_after_first
def test_a_wrong_verifier_fails_the_same_test(toy_bundle, p_value, fault, deepest):
    generator = Generator(toy_bundle("partial", "tree"), backend=WatchedBackend(fault))
    assert p_value(generator, *TOP_2, deepest, verify="rejection") < SIGNIFICANCE / 1000


@pytest.mark.slow
def test_children_judged_as_point_masses_are_exact(toy_bundle, p_value):
    ranked = {"propose.settings": without_noise, "verify.drawn": lambda data: bytes(len(data))}
    generator = Generator(toy_bundle("partial", "tree"), backend=WatchedBackend(ranked))
    assert p_value(generator, *TOP_2, deepest=3, verify="rejection") > SIGNIFICANCE


@both_rules
@pytest.mark.parametrize("options", [{"top_p": 0.8}, {"top_k": 400}])
@pytest.mark.parametrize("sampler", ["a GPU's", "the CPU's"])
def test_filters_wider_than_the_quick_graph(build, options, verify, sampler, monkeypatch):
    if sampler == "a GPU's":
        monkeypatch.setitem(PLATFORMS, "cpu", replace(PLATFORMS["cpu"], sampler=STANDARD))
    target = checkpoints.random_model(vocab_size=1024, initializer_range=0.06)
    backend = WatchedBackend()
    generator = Generator(build(target, target, speculation={"depth": 2}), backend=backend)
    tokens = generator.generate(
        PROMPT, max_tokens=150, temperature=1, seed=0, verify=verify, **options
    ).tokens
    assert ("verify.scores.wide" in backend.ran) == (sampler == "a GPU's")
    rows = reference.logits(target, PROMPT + tokens)[len(PROMPT) - 1 : -1]
    assert all(
        reference.process(row, PROMPT, [], options)[t] > 0
        for row, t in zip(rows, tokens, strict=True)
    )
    assert max((row > row[token]).sum() for row, token in zip(rows, tokens, strict=True)) > 256


def test_a_coupled_seed_has_one_text_whatever_the_draft(toy):
    options = {
        "max_tokens": 50,
        "temperature": 0.9,
        "top_p": 0.9,
        "frequency_penalty": 0.3,
        "seed": 5,
    }
    expected = toy("useless", "chain").generate(PROMPT, mode="plain", **options).tokens
    for draft in ("perfect", "partial", "useless"):
        for shape in ("chain", "tree"):
            assert toy(draft, shape).generate(PROMPT, **options).tokens == expected


@both_rules
def test_a_seed_repeats_after_another_request_and_in_a_new_process(toy, toy_bundle, verify):
    generator = toy("partial", "tree")
    options = {"max_tokens": 30, "temperature": 1.0, "verify": verify}
    first = generator.generate(PROMPT, seed=7, **options).tokens
    assert generator.generate(PROMPT, seed=8, presence_penalty=1, **options).tokens != first
    assert generator.generate(PROMPT, seed=7, **options).tokens == first
    program = (
        "from ssdc_runtime import Generator;"
        f"g = Generator({str(toy_bundle('partial', 'tree'))!r});"
        f"print(g.generate({PROMPT}, seed=7, **{options}).tokens)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == str(first)


def test_deterministic_requests_run_the_same_shapes_in_int8(build, target):
    backend = WatchedBackend()
    generator = Generator(
        build(target, checkpoints.blurred(target), precision="int8"), backend=backend
    )
    shapes, runs = [], []
    backend.before = shapes.append
    for _ in range(2):
        result = generator.generate(
            PROMPT, max_tokens=40, temperature=1, seed=1, deterministic=True
        )
        runs.append((result.tokens, [id(calls) for calls in shapes]))
        generator.generate([*PROMPT, 1, 2, 3], max_tokens=20)
        shapes.clear()
    assert runs[0] == runs[1]


def test_requests_without_a_seed_differ(toy):
    first, second = (
        toy("partial", "tree").generate(PROMPT, max_tokens=30, temperature=1) for _ in range(2)
    )
    assert first.tokens != second.tokens
