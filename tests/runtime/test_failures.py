"""Whatever goes wrong with one request, the next is right."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ssdc_runtime import Generator, NumericError
from toys import checkpoints, reference
from toys.backends import WatchedBackend
from toys.oddities import overflowing

PROMPT = reference.random_prompt(9)


@pytest.fixture(scope="module")
def expected(target):
    return reference.greedy(target, PROMPT, 30)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "empty"),
        ("", {}, "empty"),
        ([1] * 192, {}, "192 tokens.*context of 192"),
        ([1] * 193, {}, "193 tokens.*context of 192"),
        ([1, 259], {}, "259, outside the vocabulary"),
        ([-1], {}, "-1, outside the vocabulary"),
        ([2**40], {}, "outside the vocabulary"),
        ([1.5], {}, "a prompt must be"),
        (b"bytes", {}, "a prompt must be"),
        (None, {}, "a prompt must be"),
        ("\ud800", {}, "Unicode"),
        ([{"role": "user"}], {}, "content"),
        ([1], {"max_tokens": 0}, "max_tokens"),
        ([1], {"max_tokens": 2.5}, "max_tokens"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"temperature": math.nan}, "temperature"),
        ([1], {"temperature": "hot"}, "temperature"),
        ([1], {"top_k": -2}, "top_k"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"top_p": 1.1}, "top_p"),
        ([1], {"min_p": 2}, "min_p"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty"),
        ([1], {"presence_penalty": math.inf}, "presence_penalty"),
        ([1], {"stop": [""]}, "stop"),
        ([1], {"stop": 3}, "stop"),
        ([1], {"mode": "fast"}, "mode"),
        ([1], {"verify": "never"}, "verify"),
        ([1], {"temprature": 1}, "temprature"),
    ],
)
def test_a_bad_argument_is_named(toy, expected, prompt, options, message):
    generator = toy("partial", "tree")
    with pytest.raises(ValueError, match=message):
        generator.stream(prompt, **options)
    assert generator.generate(np.array(PROMPT), max_tokens=30).tokens == expected


@pytest.mark.parametrize(
    "options",
    [{"temperature": 1e-30}, {"temperature": 1, "top_p": 1e-50}, {"temperature": 1, "min_p": 1}],
)
@pytest.mark.parametrize("verify", ["coupled", "rejection"])
def test_extreme_settings_are_greedy(toy, expected, options, verify):
    assert (
        toy("partial", "tree").generate(PROMPT, max_tokens=30, verify=verify, **options).tokens
        == expected
    )


# A head size of 8 takes the standard Attention operator, which reads masked rows.
@pytest.mark.parametrize("head_dim", [8, 16])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5, "seed": 1, "verify": "rejection"},
        {"mode": "ssd", "fallback": "redraft"},
    ],
)
@pytest.mark.slow_after_first
def test_nan_left_in_the_caches_has_no_effect(build, head_dim, precision, options):
    model, backend = checkpoints.random_model(head_dim=head_dim), WatchedBackend()
    generator = Generator(
        build(model, model, precision=precision, speculation={"depth": 3}), backend=backend
    )
    before = generator.generate(PROMPT, max_tokens=30, **options)
    backend.poison(".cache.")
    after = generator.generate(PROMPT, max_tokens=30, **options)
    assert (after.tokens, after.stats.accepted) == (before.tokens, before.stats.accepted)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "options", [{}, {"temperature": 1}, {"temperature": 1, "verify": "rejection"}]
)
@pytest.mark.slow_after_first
def test_logits_that_are_not_finite_are_an_error(build, target, precision, options):
    generator = Generator(build(overflowing(258), target, precision=precision))
    before = generator.generate(PROMPT, max_tokens=8, deterministic=True).tokens
    with pytest.raises(NumericError, match="bf16"):
        generator.generate([*PROMPT, 258, 1], **options)
    assert generator.generate(PROMPT, max_tokens=8, deterministic=True).tokens == before


def test_an_overflow_in_a_rejected_branch_is_harmless(build, target):
    draft = checkpoints.blurred(target, 0)
    draft.lm_head.weight[258] = 100 * draft.lm_head.weight[5]  # it often offers the fatal token
    model = overflowing(258)
    generator = Generator(build(model, draft, speculation={"depth": 3, "nodes": 6}))
    assert generator.generate(PROMPT, max_tokens=30).tokens == reference.greedy(model, PROMPT, 30)


def test_a_draft_that_overflows_is_set_aside_with_a_warning(build, target, expected):
    generator = Generator(build(target, overflowing(PROMPT[2]), speculation={"depth": 3}))
    with pytest.warns(RuntimeWarning, match="draft.*bf16"):
        assert generator.generate(PROMPT, max_tokens=30).tokens == expected


def test_an_interruption_at_any_step_loses_nothing(toy_bundle, expected):
    backend = WatchedBackend()
    generator = Generator(toy_bundle("partial", "tree"), backend=backend)
    for fatal in range(1, 45):

        def interrupt(calls, fatal=fatal):
            if len(backend.ran) == fatal:
                raise KeyboardInterrupt

        backend.ran, backend.after = [], interrupt
        stream = generator.stream(PROMPT, max_tokens=30, deterministic=True)
        with pytest.raises(KeyboardInterrupt):
            stream.result()
        assert stream.result().tokens == expected


def test_a_dropped_stream_stops_its_work(toy_bundle, expected):
    backend = WatchedBackend()
    generator = Generator(toy_bundle("useless", "tree"), backend=backend)
    dropped = generator.stream([1, 2, 3])
    for _ in range(3):
        next(dropped)
    assert backend.ran.count("target") < 12
    assert generator.generate(PROMPT, max_tokens=30).tokens == expected
    with ThreadPoolExecutor(1) as other_thread:
        next(dropped)
        assert (
            other_thread.submit(generator.generate, PROMPT, max_tokens=30).result(20).tokens
            == expected
        )
    passes = len(backend.ran)
    dropped.close()
    assert (list(dropped), len(backend.ran)) == ([], passes)


REQUESTS = [
    {"prompt": reference.random_prompt(5 + seed, seed), "max_tokens": 40, "seed": seed} | options
    for seed, options in enumerate(
        [
            {},
            {"temperature": 1},
            {"temperature": 1, "verify": "rejection"},
            {"frequency_penalty": 1},
        ]
    )
]


def test_threads_do_not_corrupt_or_restart_each_other(toy):
    generator = toy("partial", "tree")
    alone = [generator.generate(**request).tokens for request in REQUESTS]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda request: generator.generate(**request), REQUESTS * 2))
    assert [result.tokens for result in results] == alone * 2
    assert max(result.stats.prefill_tokens for result in results) <= 8


def test_streams_may_be_read_in_turns(toy):
    generator = toy("partial", "tree")
    alone = [generator.generate(**request).tokens for request in REQUESTS]
    streams = [generator.stream(**request) for request in REQUESTS]
    for stream in streams * 20:
        next(stream, None)
    assert [stream.result().tokens for stream in streams] == alone
