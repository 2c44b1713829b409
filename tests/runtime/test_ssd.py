"""Speculative speculative decoding. test_stopping.py and test_sampling.py cover it too."""

import os
import random
import signal
import threading
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from ssdc_runtime import Generator
from toys import checkpoints, oddities, reference
from toys.backends import AuditedBackend, WatchedBackend

PROMPT = reference.random_prompt(9)
CONTEXT = 192
FAN_OUTS, FALLBACKS = ("likeliest", "geometric", "uniform"), ("auto", "redraft", "lookup")
# Guesses are then never cut short, so what a test sees does not depend on timing.
SSD = {"mode": "ssd", "deterministic": True, "fallback": "redraft", "fan_out": "uniform"}


def apart(bundle, kind=WatchedBackend):
    target, draft = kind(), kind()
    return Generator(bundle, backend={"target": target, "draft": draft}), target, draft


def rows_of(calls):
    return next((p.shape[0] for p in calls[0].inputs if p.buffer == "draft.wanted"), 0)


@pytest.fixture(scope="module")
def expected(target):
    return reference.greedy(target, PROMPT, 80)


@pytest.mark.parametrize("fallback", FALLBACKS)
@pytest.mark.parametrize("fan_out", FAN_OUTS)
def test_greedy_output_is_the_targets_own_through_hits_and_misses(toy, expected, fan_out, fallback):
    for deterministic in (True, False):
        options = {"fan_out": fan_out, "fallback": fallback, "deterministic": deterministic}
        result = toy("partial", "tree").generate(
            PROMPT, max_tokens=80, mode="ssd", guesses=6, **options
        )
        assert result.tokens == expected
        assert min(result.stats.cache_hits, result.stats.cache_misses) > 0


@pytest.mark.parametrize("penalties", [{}, {"presence_penalty": -2.0, "frequency_penalty": 0.7}])
@pytest.mark.parametrize("draft", ["perfect", "partial", "useless"])
def test_a_hit_gives_the_chain_that_the_draft_would_have_drafted(toy, draft, penalties):
    generator, options = toy(draft, "chain"), {"max_tokens": 61, **penalties}
    sd, ssd = generator.generate(PROMPT, **options), generator.generate(PROMPT, **options, **SSD)
    assert (ssd.tokens, ssd.stats.accepted_by_depth) == (sd.tokens, sd.stats.accepted_by_depth)
    assert draft != "perfect" or (ssd.stats.cache_hits, ssd.stats.cache_misses) == (11, 0)


def test_after_a_hit_the_target_waits_for_no_draft_pass(toy_bundle):
    generator, _, draft = apart(toy_bundle("perfect", "chain"))
    threads = []
    draft.before = lambda calls: threads.append((threading.get_ident(), rows_of(calls)))
    generator.generate(PROMPT, max_tokens=41, **SSD)
    own = [rows for thread, rows in threads if rows and thread == threading.get_ident()]
    beside = [rows for thread, rows in threads if rows and thread != threading.get_ident()]
    assert own == [1] * 5  # the prompt, and the first round's chain
    assert beside[:35] == [5, 24, 24, 24, 24] * 7


def one_round(stream):
    count = len(stream._session.tokens_from(0))
    while not stream._session.tokens_from(count):
        stream._session.read()


def test_the_draft_works_while_the_target_does_and_stops_when_it_is_done(toy_bundle, expected):
    """Each side waits inside a pass for the other, which only real overlap can satisfy."""
    generator, target, draft = apart(toy_bundle("perfect", "chain"))
    stream = generator.stream(PROMPT, max_tokens=41, **SSD | {"deterministic": False})
    one_round(stream)
    guessing, verified = threading.Event(), threading.Event()
    wide = []

    def hold_draft(calls):
        if rows_of(calls) == 24:
            wide.append(True)
            guessing.set()
            assert verified.wait(20)
            threading.Event().wait(0.3)  # for the loop to say that the outcome is known

    def hold_target(calls):
        if calls[0].graph.startswith("verify"):
            assert guessing.wait(20)
            verified.set()

    draft.before, target.after = hold_draft, hold_target
    one_round(stream)
    assert len(wide) == 1
    del draft.before, target.after
    result = stream.result()  # the next chain is finished from the one token that it has
    assert (result.tokens, result.stats.rounds, result.stats.cache_misses) == (expected[:41], 8, 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow_after_first
def test_every_guess_sees_its_own_path_and_nothing_else(build, target, seed):
    chance = random.Random(seed)
    depth, context = chance.randint(1, 6), chance.choice([14, 60])
    draft = checkpoints.blurred(target)
    bundle = build(target, draft, context=context, speculation={"depth": depth})
    generator, _, backend = apart(bundle, AuditedBackend)
    for _ in range(5):
        generator.generate(
            chance.choices(range(6), k=chance.randint(1, 9)),
            temperature=chance.choice([0, 0.3]),
            verify=chance.choice(["coupled", "rejection"]),
            mode=chance.choice(["ssd", "ssd", "sd"]),
            fan_out=chance.choice(FAN_OUTS),
            fallback=chance.choice(FALLBACKS),
            guesses=chance.choice([1, 7, 24]),
            depth=chance.randint(1, depth),
            deterministic=chance.random() < 0.7,
            seed=seed,
        )
    for _, sequence, logits in chance.sample(backend.scored, 40):
        np.testing.assert_allclose(logits, reference.logits(draft, sequence)[-1], atol=1e-4)


@pytest.mark.parametrize("draft", ["perfect", "partial"])
def test_the_whole_context_is_usable(toy, target, draft):
    for room in (1, 2, 3, 4, 7, 8, 12):
        prompt = reference.random_prompt(CONTEXT - room, seed=room)
        result = toy(draft, "chain").generate(prompt, **SSD)
        assert (result.tokens, result.finish_reason) == (
            reference.greedy(target, prompt, room),
            "length",
        )


def test_a_coupled_seed_has_one_text_in_every_mode(toy):
    options = {
        "max_tokens": 60,
        "temperature": 0.9,
        "top_p": 0.9,
        "frequency_penalty": 0.3,
        "seed": 5,
    }
    generator = toy("partial", "tree")
    texts = [
        generator.generate(PROMPT, mode=mode, **options).tokens for mode in ("plain", "sd", "ssd")
    ]
    assert texts == texts[:1] * 3


def test_coupled_guesses_are_ranked_by_the_shared_noise(toy):
    options = {"max_tokens": 61, "temperature": 2.0, "seed": 1, "guesses": 5}
    stats = toy("perfect", "chain").generate(PROMPT, **options, **SSD).stats
    assert (stats.cache_hits, stats.cache_misses) == (11, 0)


@pytest.mark.parametrize("fan_out", ["likeliest", "geometric"])
def test_guesses_follow_what_the_target_has_been_doing(toy, fan_out):
    """A perfect draft needs one guess, at the chain's end, once that has been learnt."""
    stream = toy("perfect", "chain").stream(PROMPT, guesses=1, **SSD | {"fan_out": fan_out})
    stats = stream.result().stats
    assert stats.cache_hits > 3 * stats.cache_misses


def test_a_seed_repeats_under_rejection(toy):
    options = {
        "max_tokens": 60,
        "temperature": 0.5,
        "seed": 3,
        "verify": "rejection",
        "mode": "ssd",
    }
    first = toy("partial", "chain").generate(PROMPT, **options).tokens
    toy("partial", "chain").generate([1, 2], **options | {"seed": None})
    assert toy("partial", "chain").generate(PROMPT, **options).tokens == first


def test_saguaro_trades_acceptance_for_hits(toy):
    def rates(factor):
        options = {"temperature": 0.7, "verify": "rejection", "saguaro": factor, "guesses": 10}
        stats = [
            toy("perfect", "chain")
            .generate(PROMPT, max_tokens=100, seed=seed, **options, **SSD)
            .stats
            for seed in range(4)
        ]
        rounds = sum(s.rounds for s in stats)
        return sum(s.cache_hits for s in stats) / rounds, sum(s.accepted for s in stats) / rounds

    (hits, accepted), (damped_hits, damped_accepted) = rates(1), rates(0.1)
    assert damped_hits > hits
    assert damped_accepted < accepted


@pytest.mark.parametrize(("parameters", "redrafts"), [(1, True), (10**9, False)])
def test_the_fallback_follows_the_drafts_cost(toy_bundle, tmp_path, parameters, redrafts):
    bundle = toy_bundle("partial", "chain")
    generator, _, draft = apart(oddities.with_draft_size(bundle, tmp_path, parameters))
    threads = []
    draft.before = lambda calls: threads.append(threading.get_ident())
    generator.generate(PROMPT, max_tokens=40, guesses=2, **SSD | {"fallback": "auto"})
    assert (threads.count(threading.get_ident()) > 1) == redrafts  # the prompt's pass is one


def native_threads():
    return len(os.listdir("/proc/self/task"))  # noqa: PTH208


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="counts threads as Linux does")
@pytest.mark.timeout(60)
@pytest.mark.parametrize("mishap", ["the draft throws", "the target throws", "Ctrl-C", "cancel"])
def test_a_mishap_ends_promptly_and_leaves_no_thread(toy_bundle, expected, mishap):
    generator, target, draft = apart(toy_bundle("partial", "chain"))
    stream = generator.stream(PROMPT, max_tokens=80, **SSD)
    threads, guessing, later = native_threads(), threading.Event(), []

    def in_draft(calls):
        if guessing.is_set():
            later.append(calls)
        elif rows_of(calls) == 24:
            if mishap == "Ctrl-C":
                os.kill(os.getpid(), signal.SIGINT)
            if mishap == "cancel":
                stream.close()
            guessing.set()
            if mishap == "the draft throws":
                raise OSError("a passing fault")

    def in_target(calls):
        if len(target.ran) > 1:  # past the prompt
            assert guessing.wait(20)
            if mishap == "the target throws":
                raise OSError("a passing fault")

    draft.before, target.before = in_draft, in_target
    error = {"Ctrl-C": KeyboardInterrupt, "cancel": ValueError}.get(mishap, OSError)
    with pytest.raises(error):
        stream.result()
    assert len(later) < 8  # the rest of one round at most
    assert any(native_threads() <= threads or threading.Event().wait(0.05) for _ in range(100))
    del draft.before, target.before
    assert mishap == "cancel" or stream.result().tokens == expected
    assert generator.generate(PROMPT, max_tokens=80, mode="ssd").tokens == expected


@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_a_draft_that_overflows_is_set_aside(build, target, expected):
    draft = oddities.overflowing(expected[10])
    generator = Generator(build(target, draft, speculation={"depth": 3}))
    with pytest.warns(RuntimeWarning, match="draft.*bf16"):
        assert generator.generate(PROMPT, max_tokens=80, **SSD).tokens == expected


def test_one_backend_may_serve_both_threads(toy_bundle, expected):
    backend, inside = WatchedBackend(), threading.Lock()
    backend.before = lambda calls: inside.acquire(blocking=False) or pytest.fail("two at once")
    backend.after = lambda calls: inside.release()
    generator = Generator(toy_bundle("partial", "chain"), backend=backend)
    assert generator.generate(PROMPT, max_tokens=80, **SSD).tokens == expected


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", str)(0)) < 2, reason="needs two cores")
def test_the_draft_may_have_cores_of_its_own(toy_bundle, expected):
    allowed, seen = os.sched_getaffinity(0), set()
    generator = Generator(toy_bundle("partial", "chain"), draft_device=f"cpu:{max(allowed)}")

    def cores_seen_during(action):
        """Those that a thread is held to while it repeats `action`."""
        seen.clear()
        thread = threading.Thread(
            target=lambda: all(action() is not None and not seen for _ in range(5000))
        )
        thread.start()
        while thread.is_alive():
            with suppress(ProcessLookupError):
                seen.update(
                    {frozenset(os.sched_getaffinity(thread.native_id))} - {frozenset(allowed)}
                )
        return seen

    assert generator.generate(PROMPT, max_tokens=80, mode="ssd").tokens == expected
    for role, cores in (("draft", {max(allowed)}), ("target", allowed - {max(allowed)})):
        assert cores_seen_during(partial(generator.logits, PROMPT, role=role)) == {frozenset(cores)}
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.parametrize(
    ("device", "message"),
    [
        (1, "built for the platform cpu.*draft.platform"),
        ("cpu:1000", "core 1000"),
        *((text, "must be a GPU such as") for text in ("", "gpu", "cpu:", "cpu:2-1", "cpu:0,", -1)),
    ],
)
def test_a_bad_draft_device_is_named(toy_bundle, device, message):
    with pytest.raises(ValueError, match=message):
        Generator(toy_bundle("partial", "chain"), draft_device=device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guesses": 25}, "guesses is 25.*1 to 24"),
        ({"fan_out": "wide"}, "fan_out"),
        ({"saguaro": 0.5}, "needs the mode ssd and verify rejection"),
        ({"saguaro": 2, "verify": "rejection"}, "saguaro is 2"),
    ],
)
def test_a_bad_option_is_named(toy, options, message):
    with pytest.raises(ValueError, match=message):
        toy("partial", "chain").generate(PROMPT, mode="ssd", **options)


def test_it_runs_on_an_adaptive_bundle_but_needs_a_draft(build, target, expected):
    generator = Generator(build(target, target))
    result = generator.generate(PROMPT, max_tokens=41, **SSD)
    assert (result.tokens, result.tokens_per_round) == (expected[:41], 5)
    with pytest.raises(ValueError, match=r"room for 4.*speculation\.depth"):
        generator.generate(PROMPT, mode="ssd", depth=5)
    with pytest.raises(ValueError, match="needs a draft model"):
        Generator(build(target)).generate(PROMPT, mode="ssd")
