"""Continuous batching. In fp32 a request's answer does not depend on its company."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ssdc_runtime import Generator, NumericError, _core
from ssdc_runtime.bundle import read_manifest
from toys import checkpoints, oddities, reference
from toys.backends import WatchedBackend

SLOTS = 3
REQUESTS = [
    {"prompt": reference.random_prompt(length, seed), "max_tokens": 20 + 3 * seed, "seed": seed}
    | options
    for seed, (length, options) in enumerate(
        [
            (5, {}),
            (140, {"temperature": 1, "top_p": 0.9}),
            (9, {"temperature": 0.6, "verify": "rejection", "repetition_penalty": 1.3}),
            (1, {"frequency_penalty": 1, "logprobs": 2}),
            (70, {"mode": "plain", "temperature": 0.7}),
            (12, {"mode": "ssd"}),
            (3, {"mode": "ssd", "temperature": 0.5, "verify": "rejection", "saguaro": 0.5}),
            (30, {"depth": 2, "temperature": 0.5, "verify": "rejection", "presence_penalty": 1}),
        ]
    )
]


@pytest.fixture(scope="module")
def bundle(build, target):
    return build(
        target, checkpoints.blurred(target), slots=SLOTS, speculation={"depth": 4, "nodes": 12}
    )


@pytest.fixture(scope="module")
def alone(toy):
    return [toy("partial", "tree").generate(**request).tokens for request in REQUESTS]


@pytest.fixture(scope="module")
def fragile(build, target):
    model = oddities.overflowing(258, head_dim=8)  # this attention reads masked rows
    return model, build(model, target, slots=2, speculation={"depth": 3})


def sessions(bundle, backend, prompts, **options):
    model = _core.Model(bundle, lambda placement: backend)
    settings = model.default_options()
    for name, value in options.items():
        setattr(settings, name, value)
    return [_core.Session(model, prompt, settings) for prompt in prompts]


def test_concurrent_requests_equal_their_solo_answers(bundle, alone):
    generator = Generator(bundle, threads=1)
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        results = list(pool.map(lambda request: generator.generate(**request), REQUESTS))
    assert [result.tokens for result in results] == alone
    assert generator.free_slots == generator.slots == SLOTS


@pytest.mark.parametrize("seed", range(3))
def test_requests_may_join_leave_and_displace_each_other_in_any_order(bundle, alone, seed):
    chance, generator = random.Random(seed), Generator(bundle, threads=1)
    streams = [generator.stream(**request) for request in REQUESTS]
    for turn in range(120):
        next(streams[(turn // 15 + chance.randrange(SLOTS + (seed == 0))) % len(streams)], None)
    assert [stream.result().tokens for stream in streams] == alone


@pytest.mark.parametrize(
    ("head_dim", "platform", "precision"),
    [(8, "cpu", "fp32"), (16, "jetpack6", "fp16"), (16, "cuda", "fp16")],
)
@pytest.mark.slow_after_first
def test_every_attention_lowering_keeps_slots_apart(build, head_dim, platform, precision):
    model = checkpoints.random_model(head_dim=head_dim)
    bundle = build(
        model,
        checkpoints.blurred(model),
        precision,
        platform=platform,
        slots=2,
        speculation={"depth": 3, "nodes": 6},
    )
    generator = Generator(bundle, backend=WatchedBackend())
    prompts = [reference.random_prompt(length, length) for length in (4, 23)]
    streams = [generator.stream(prompt, max_tokens=24) for prompt in prompts]
    for stream in streams * 24:
        next(stream, None)
    for prompt, stream in zip(prompts, streams, strict=True):
        rows = reference.logits(model, prompt + stream.result().tokens)[len(prompt) - 1 : -1]
        gaps = rows.max(axis=1) - rows[range(24), stream.tokens]
        assert gaps.max() <= (0 if precision == "fp32" else 0.06)  # in fp16 a near-tie may flip


def test_one_pass_of_each_model_serves_the_whole_batch(bundle):
    backend = WatchedBackend()
    running = sessions(bundle, backend, [[1], [2], [3]], depth=2)
    for session in running * 4:
        session.step()
    backend.ran.clear()
    for session in running * 5:
        session.step()
    assert backend.ran.count("target") <= 6
    assert backend.ran.count("draft") == 2 * backend.ran.count("target")


def test_a_long_prompt_does_not_stall_the_others(bundle):
    backend = WatchedBackend()
    short, long = sessions(
        bundle, backend, [[1], reference.random_prompt(150)], mode=_core.Mode.plain
    )
    short.step()
    widths = []
    backend.before = lambda calls: widths.extend(
        p.shape[0] for p in calls[0].inputs if p.buffer == "target.tokens"
    )
    long.step()
    assert [width for width in widths if width > 1] == [64, 64, 22]
    assert widths[widths.index(64) + 1] == 1


def test_a_request_goes_to_the_slot_that_shares_most(bundle, target):
    generator = Generator(bundle, threads=1)
    chats = [reference.random_prompt(40, seed) for seed in range(SLOTS)]
    chats = [chat + generator.generate(chat, max_tokens=5).tokens + [7] for chat in chats]
    for chat in (chats[1], chats[0], chats[2]):
        result = generator.generate(chat, max_tokens=5)
        assert (result.tokens, result.stats.prefill_tokens) == (
            reference.greedy(target, chat, 5),
            2,
        )


def test_chats_that_share_a_system_prompt_do_not_evict_each_other(bundle):
    generator, system = Generator(bundle, threads=1), reference.random_prompt(10, 9)
    chats = [system + reference.random_prompt(20, seed) for seed in range(SLOTS)]
    chats = [chat + generator.generate(chat, max_tokens=5).tokens + [7] for chat in chats]
    assert {generator.generate(chat, max_tokens=5).stats.prefill_tokens for chat in chats} == {2}


def test_a_stream_that_is_closed_or_dropped_frees_its_slot(bundle):
    backend = WatchedBackend()
    generator = Generator(bundle, backend=backend)
    closed, dropped, paused = (generator.stream([n]) for n in range(SLOTS))
    for stream in (closed, dropped, paused):
        next(stream)
    assert generator.free_slots == 0
    closed.close()
    del dropped, stream
    assert generator.free_slots == 2
    backend.ran.clear()
    rounds = generator.generate([9], max_tokens=40, mode="plain").stats.rounds
    assert backend.ran.count("verify.greedy") <= 1 + rounds + 2  # `paused` gets two rounds at most


def test_an_overflow_fails_its_own_request_alone(fragile):
    model, bundle = fragile
    generator = Generator(bundle)
    prompt = reference.random_prompt(9)
    healthy = generator.stream(prompt, max_tokens=30)
    next(healthy)
    with pytest.raises(NumericError, match="bf16"):
        generator.generate([258, 1])
    assert healthy.result().tokens == reference.greedy(model, prompt, 30)


@pytest.mark.parametrize("head_start", [1, 2])
def test_an_overflow_is_not_blamed_on_a_long_request_beside_it(fragile, head_start):
    """An idle slot attends for the tokens of others, and so takes their NaN between its chunks."""
    model, bundle = fragile
    prompt = reference.random_prompt(140)
    prompts, plain = [prompt, *[[258] * 70] * 3], _core.Mode.plain
    healthy, *fatal = sessions(bundle, WatchedBackend(), prompts, max_tokens=9, mode=plain)
    tokens = [token for _ in range(head_start) for token in healthy.step()]
    for session in fatal:
        with pytest.raises(NumericError):
            session.step()
        session.cancel()
    while not healthy.finished:
        tokens += healthy.step()
    assert tokens == reference.greedy(model, prompt, 9)


def test_a_step_with_no_tokens_has_no_logprobs(bundle):
    (session,) = sessions(bundle, WatchedBackend(), [[1]], max_tokens=1, logprobs=0)
    assert len(session.step()) == len(session.logprobs) == 1
    assert session.step() == session.logprobs == []


@pytest.mark.parametrize(("company", "drafted"), [(0, 4), (2, 0)])
def test_ssd_redrafts_only_while_few_must_wait(bundle, tmp_path, company, drafted):
    """A first round has no timings, so it goes by the models' sizes."""
    parameters = read_manifest(bundle)["models"]["target"]["parameters"] // 15
    backend = WatchedBackend()
    model = _core.Model(oddities.with_draft_size(bundle, tmp_path, parameters), lambda _: backend)
    running = []
    for mode in [_core.Mode.plain] * company + [_core.Mode.ssd]:
        settings = model.default_options()
        settings.mode = mode
        running.append(_core.Session(model, [1, 2, 3], settings))
    for session in running + running[:-1] * 4 + running[-1:]:
        session.step()
    assert (running[-1].stats.rounds, running[-1].stats.drafted) == (1, drafted)


class TimedBackend(WatchedBackend):
    """Its target takes so much longer than any real work here that timings are as good as exact."""

    def __init__(self, each):
        super().__init__()
        self.each = each

    def before(self, calls):
        for port in calls[0].inputs:
            if port.buffer == "target.tokens":
                threading.Event().wait(self.each * (8 + port.shape[0]))


def test_the_policy_drafts_less_as_the_batch_fills(build, target):
    bundle = build(target, checkpoints.blurred(target), slots=4)

    def drafted_a_round(count):
        running = sessions(bundle, TimedBackend(0.0004), [[n] for n in range(count)])
        for session in running * 25:
            session.step()
        return sum(s.stats.drafted for s in running) / sum(s.stats.rounds for s in running)

    assert drafted_a_round(4) < drafted_a_round(1)
