"""SSD on adaptive trees, where the draft goes on growing a tree while the target judges it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ssdc_runtime import Generator
from toys import checkpoints, oddities, reference
from toys.backends import AuditedBackend, WatchedBackend

PROMPT = reference.random_prompt(9)


def beside_a_slow_target(bundle, kind=WatchedBackend, seconds=0.02):
    """The target's passes leave the draft time for many of its own."""
    target, draft = WatchedBackend(), kind()
    target.before = lambda calls: time.sleep(seconds * (calls[0].graph == "target"))
    return Generator(bundle, backend={"target": target, "draft": draft}), target, draft


@pytest.fixture(scope="module")
def draft(target):
    return checkpoints.blurred(target)


@pytest.fixture(scope="module")
def bundle(build, target, draft):
    return build(target, draft, context=80)


@pytest.fixture(scope="module")
def expected(target):
    return reference.greedy(target, PROMPT, 80 - len(PROMPT))


def test_every_node_sees_its_own_path_up_to_the_end_of_the_context(bundle, draft, expected):
    generator, _, backend = beside_a_slow_target(bundle, AuditedBackend)
    backend.scored.clear()  # of the passes that were only timed
    result = generator.generate(PROMPT, mode="ssd")
    assert result.tokens == expected
    assert result.stats.cache_hits > 0
    assert result.stats.cache_hits + result.stats.cache_misses >= result.stats.rounds - 2
    for _, sequence, logits in backend.scored[:: len(backend.scored) // 40]:
        np.testing.assert_allclose(logits, reference.logits(draft, sequence)[-1], atol=1e-4)


def test_with_a_perfect_draft_most_rounds_are_hits(build, target):
    generator, _, _ = beside_a_slow_target(build(target, target, context=80))
    options = {"temperature": 1.0, "seed": 4}
    result = generator.generate(PROMPT, mode="ssd", **options)
    assert result.tokens == generator.generate(PROMPT, mode="plain", **options).tokens
    assert result.stats.cache_hits > result.stats.cache_misses
    assert result.stats.accepted > result.stats.rounds


@pytest.mark.slow
def test_slots_look_ahead_together_beside_other_modes(build, target, draft):
    generator, _, _ = beside_a_slow_target(build(target, draft, slots=4))
    options = {"max_tokens": 40, "temperature": 0.4, "presence_penalty": 0.5, "seed": 2}
    modes = [{"mode": "ssd"}, {"mode": "ssd"}, {"mode": "ssd", "guesses": 3}, {"mode": "sd"}]
    prompts = [reference.random_prompt(5 + seed, seed) * 2 for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        futures = [
            pool.submit(generator.generate, prompt, **options, **mode)
            for prompt, mode in zip(prompts, modes, strict=True)
        ]
    for prompt, future in zip(prompts, futures, strict=True):
        assert future.result().tokens == generator.generate(prompt, mode="plain", **options).tokens
    assert sum(future.result().stats.cache_hits for future in futures[:2]) > 0


@pytest.mark.slow
def test_a_slot_that_has_filled_its_cache_leaves_room_to_be_idle(build, target, draft):
    generator, _, _ = beside_a_slow_target(build(target, draft, slots=2), seconds=0.15)
    prompts = [reference.random_prompt(length) for length in (9, 170)]
    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda p: generator.generate(p, mode="ssd", max_tokens=12), prompts)
    assert [answer.tokens for answer in answers] == [
        reference.greedy(target, prompt, 12) for prompt in prompts
    ]


def test_an_error_beside_the_target_loses_nothing(bundle, expected):
    generator, target, backend = beside_a_slow_target(bundle)
    stream, own, failed = generator.stream(PROMPT, mode="ssd"), threading.get_ident(), []

    def fail_once(calls):
        if threading.get_ident() != own and target.ran.count("verify.greedy") > 3 and not failed:
            failed.append(calls)
            raise OSError("a passing fault")

    backend.after = fail_once
    with pytest.raises(OSError, match="a passing fault"):
        stream.result()
    assert stream.result().tokens == expected


@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_a_draft_that_overflows_changes_no_token(build, target, expected):
    generator, _, _ = beside_a_slow_target(build(target, oddities.overflowing(expected[10])))
    with pytest.warns(RuntimeWarning, match="draft.*bf16"):
        assert generator.generate(PROMPT, mode="ssd", max_tokens=30).tokens == expected[:30]
