"""Token masks: whatever is drafted, the output is that of masked plain decoding."""

import random
from functools import cache

import numpy as np
import pytest

from ssdc_runtime import ArgumentError, Generator, _core
from ssdc_runtime.options import apply_options
from toys import checkpoints, masks, oddities, parity, reference
from toys.backends import WatchedBackend

PROMPT = reference.random_prompt(4)
SAMPLES = 1500
SIGNIFICANCE = 1e-3
MODES = [
    {"mode": "plain"},
    {"mode": "sd"},
    {"mode": "sd", "depth": 3},
    {"mode": "ssd", "fallback": "redraft"},
    {"mode": "ssd", "fallback": "lookup", "depth": 2},
]


@pytest.fixture(scope="module")
def generators(toy, build, target, tmp_path_factory):
    adaptive = build(target, checkpoints.blurred(target, 0.15), slots=3)
    cheap = oddities.with_draft_size(adaptive, tmp_path_factory.mktemp("cheap") / "bundle", 1000)
    return {
        "chain": toy("partial", "chain"),
        "tree": toy("partial", "tree"),
        "adaptive": Generator(cheap, threads=1),
        "lookup": Generator(build(target), threads=1),
        "poor": toy("useless", "tree"),
    }


@pytest.mark.parametrize("name", ["chain", "tree", "adaptive", "lookup"])
def test_greedy_and_a_seed_have_one_text_in_every_mode(generators, target, name):
    sampled = {"temperature": 0.9, "top_p": 0.9, "frequency_penalty": 0.3, "seed": 5}
    plain = masks.start(generators["chain"], PROMPT, max_tokens=40, mode="plain", **sampled)
    for options, expected in [
        ({}, masks.greedy(target, PROMPT, 40)),
        (sampled, masks.finish(plain)),
    ]:
        for mode in MODES[: 2 if name == "lookup" else None]:
            session = masks.start(
                generators[name], PROMPT, max_tokens=40, deterministic=True, **mode, **options
            )
            assert masks.finish(session) == expected, mode
            assert (session.stats.forced > 0) == (mode["mode"] != "plain"), mode


def test_requests_that_share_rounds_keep_their_own_masks(generators, target):
    generator, prompts = generators["adaptive"], [PROMPT, [7], [9, 8, 7], [3]]
    sessions = [masks.start(generator, prompt, max_tokens=25) for prompt in prompts]
    free = generator.stream(PROMPT, max_tokens=25)
    outputs = [session.step() for session in sessions[:2]]
    assert free.result().tokens == reference.greedy(target, PROMPT, 25)
    for prompt, session, first in zip(prompts, sessions, [*outputs, [], []], strict=True):
        assert first + masks.finish(session) == masks.greedy(target, prompt, 25)


@pytest.mark.parametrize("platform", ["tensorrt", "jetpack6", "cuda"])
def test_a_gpus_graphs_obey_the_masks(build, target, platform):
    pytest.importorskip("tensorrt_rtx")
    generator = parity.on_the_cpu(build(target, target, "fp16", platform=platform))
    tokens = masks.finish(masks.start(generator, PROMPT, max_tokens=30, depth=3))
    rows = reference.logits(target, PROMPT + tokens)[len(PROMPT) - 1 : -1]
    for index, (row, token) in enumerate(zip(rows, tokens, strict=True)):
        scores = masks.masked(row, tokens[:index])
        assert scores.max() - scores[token] < 0.03  # a near-tie, in fp16


def test_a_masked_draft_that_knows_the_target_is_never_wrong(toy):
    session = masks.start(toy("perfect", "chain"), PROMPT, max_tokens=41)
    masks.finish(session)
    assert (session.stats.rounds, session.stats.accepted, session.stats.drafted) == (8, 32, 32)


def test_forced_tokens_take_no_pass_of_the_draft(toy_bundle):
    backend = WatchedBackend()
    generator = Generator(toy_bundle("useless", "chain"), backend=backend)
    session = masks.start(generator, PROMPT, masks.Matcher(lambda o: [len(o)]), max_tokens=41)
    assert masks.finish(session) == list(range(41))
    assert (session.stats.rounds, session.stats.forced) == (8, 32)
    assert backend.ran.count("draft") == 1  # which read the prompt


@cache
def narrow(output):
    """Few tokens, so that answers repeat. They depend on the path, and some are forced."""
    return random.Random(hash(output)).sample(range(256), (1, 5, 1, 4, 3, 2, 1)[len(output)])


@pytest.fixture(scope="module")
def exact(target):
    sequences = {(): 1.0}
    for _ in range(7):
        sequences = {
            (*output, token): chance * share
            for output, chance in sequences.items()
            for row in [
                masks.masked(reference.logits(target, [*PROMPT, *output])[-1], output, narrow)
            ]
            for token, share in enumerate(reference.process(row, PROMPT, [], {"temperature": 2.0}))
            if chance * share >= 5 / SAMPLES
        }
    return sequences


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("poor", {"verify": "rejection"}),
        ("poor", {"verify": "coupled"}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("chain", {"mode": "plain"}),
                ("chain", {"verify": "rejection"}),
                ("adaptive", {"verify": "rejection"}),
                ("lookup", {"verify": "rejection"}),
                ("chain", {"verify": "rejection", "mode": "ssd", "saguaro": 0.5, "depth": 2}),
                ("chain", {"verify": "coupled", "mode": "ssd", "depth": 2}),
            ]
        ),
    ],
    ids=str,
)
def test_samples_have_the_masked_distribution(generators, exact, name, options):
    samples, accepted = [], 0
    for seed in range(SAMPLES):
        given = {"max_tokens": 7, "temperature": 2.0, "seed": seed} | options
        session = masks.start(generators[name], PROMPT, masks.Matcher(narrow), **given)
        samples.append(tuple(masks.finish(session)))
        accepted += session.stats.accepted
    assert 0 < accepted < 0.95 * 5 * SAMPLES or options.get("mode") == "plain"
    print(f"p = {(p_value := reference.chi_square(samples, exact)):.3f}, over {len(exact)} texts")
    assert p_value > SIGNIFICANCE


def read_all(session):
    while not session.finished:
        session.read()


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_an_error_counts_only_where_the_text_goes(generators, target, mode):
    generator, expected = generators["tree"], masks.greedy(target, PROMPT, 20)

    def only_as_far_as(count):
        def language(output):
            if list(output) != expected[: len(output)] or len(output) > count:
                raise KeyError("astray")
            return masks.allowed_after(output)

        return masks.start(generator, PROMPT, masks.Matcher(language), max_tokens=20, **mode)

    assert masks.finish(only_as_far_as(20)) == expected
    session = only_as_far_as(9)
    with pytest.raises(KeyError, match="astray"):
        read_all(session)
    assert session.tokens_from(0) == expected[:10]


def test_a_mask_that_allows_nothing_is_named(generators):
    with pytest.raises(ArgumentError, match="the mask allows no token after the first 3 of"):
        masks.finish(
            masks.start(generators["tree"], [1], masks.Matcher(lambda o: [5][len(o) // 3 :]))
        )


def test_an_interrupt_inside_a_mask_loses_nothing(generators, target):
    matcher, calls = masks.Matcher(), []

    def interrupted(*question):
        calls.append(question)
        if len(calls) == 12:
            raise KeyboardInterrupt
        matcher(*question)

    session = masks.start(generators["tree"], PROMPT, interrupted, max_tokens=20)
    with pytest.raises(KeyboardInterrupt):
        read_all(session)
    read_all(session)
    assert session.tokens_from(0) == masks.greedy(target, PROMPT, 20)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_bias_changes_the_choice_but_not_the_logprobs(generators, target, mode):
    first = reference.greedy(target, PROMPT, 1)[0]
    bias = {first: -100.0, 17: 2.5, 200: 3.0}
    result = generators["tree"].generate(PROMPT, max_tokens=30, logit_bias=bias, logprobs=0, **mode)
    sequence_bias = [[[token], value] for token, value in bias.items()]
    assert result.tokens == reference.greedy(target, PROMPT, 30, sequence_bias=sequence_bias)
    rows = reference.logits(target, PROMPT + result.tokens)[len(PROMPT) - 1 : -1]
    rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
    ours = [entry.logprob for entry in result.logprobs]
    np.testing.assert_allclose(ours, rows[range(30), result.tokens], atol=1e-4)
    assert generators["tree"].generate(PROMPT, max_tokens=1).tokens == [first]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_min_tokens_bars_the_tokens_that_would_end_it(generators, target, mode):
    end = reference.greedy(target, PROMPT, 4)[-1]
    for least in (0, 3, 4, 12):
        given = {"stop_token_ids": [end], "min_tokens": least} | mode
        theirs = {"eos_token_id": end, "pad_token_id": end, "min_new_tokens": least}
        result = generators["tree"].generate(PROMPT, max_tokens=30, **given)
        assert result.tokens == reference.greedy(target, PROMPT, 30, **theirs)


@pytest.mark.parametrize("name", ["tree", "adaptive"])
@pytest.mark.parametrize("length", [1, 2, 14, 150])
def test_a_prompts_logprobs_are_the_targets(generators, target, name, length):
    generator, prompt = generators[name], reference.random_prompt(length, length)
    generator.generate(prompt, max_tokens=1)  # so that its rows are in the cache
    given = {"prompt_logprobs": 2, "max_tokens": 8}
    settings = apply_options(given, generator._model.default_options())
    session = _core.Session(generator._model, prompt, settings)
    assert masks.finish(session) == reference.greedy(target, prompt, 8)
    rows = reference.logits(target, prompt)[:-1]
    rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
    for entry, token, row in zip(session.prompt_logprobs, prompt[1:], rows, strict=True):
        assert (entry.token, entry.logprob) == (token, pytest.approx(row[token], abs=1e-4))
        assert [best for best, _ in entry.top] == np.argsort(-row)[:2].tolist()
