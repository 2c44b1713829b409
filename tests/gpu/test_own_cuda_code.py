"""Our CUDA code under the whole loop, with engines that compute on the CPU.

Each test runs on the simulated driver and, marked `gpu`, on a real one. The arithmetic is the CPU's
in both, so the tokens must be exactly the CPU's.
"""

import gc
import threading
from functools import cache

import pytest

from ssdc_runtime import Generator
from ssdc_runtime.backends.placements import Packages
from standins.host_engines import Card, HostEngines, give_engines
from standins.machine import remove_gpus
from toys import checkpoints, parity, reference

pytestmark = pytest.mark.filterwarnings("error:.*without a CUDA graph")
PROMPT = reference.random_prompt(70)
OPTIONS = {"max_tokens": 40, "deterministic": True}
SAMPLING = {"temperature": 0.8, "top_p": 0.9, "seed": 1}


@pytest.fixture(params=[Card.simulated, pytest.param(Card.real, marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    card = request.param()
    monkeypatch.setattr(Packages, "cuda_driver", lambda self: card.driver)
    monkeypatch.setattr(Packages, "tensorrt", lambda self, platform: HostEngines(card))
    return card


@pytest.fixture(scope="module")
def bundles(build, target):
    def export(platform="tensorrt", slots=1):
        draft = checkpoints.blurred(target, amount=0.005)
        settings = {"platform": platform, "slots": slots, "speculation": parity.TREE}
        with pytest.MonkeyPatch.context() as patch:
            remove_gpus(patch)
            return give_engines(build(target, draft, "fp16", **settings))

    return cache(export)


@pytest.mark.parametrize("platform", ["tensorrt", pytest.param("jetpack6", marks=pytest.mark.slow)])
@pytest.mark.slow_after_first
def test_rounds_replay_captured_graphs_and_give_the_cpus_tokens(card, bundles, platform):
    generator, cpu = Generator(bundles(platform)), parity.on_the_cpu(bundles(platform))
    card.calls.clear()
    for options in ({"mode": "plain"}, {}, SAMPLING, SAMPLING | {"verify": "rejection"}):
        ours, theirs = (each.generate(PROMPT, **OPTIONS, **options) for each in (generator, cpu))
        assert (ours.tokens, ours.stats.accepted) == (theirs.tokens, theirs.stats.accepted)
    assert ours.stats.accepted > 5
    assert card.count("cuLaunchHostFunc") == card.count("cuMemAlloc_v2") == 0

    card.calls.clear()
    generator.generate(PROMPT, **OPTIONS)
    assert 0 < card.count("cuMemcpyHtoDAsync_v2") <= card.count("cuGraphLaunch")


@pytest.mark.slow
def test_two_slots_give_the_cpus_tokens(card, bundles):
    def together(generator):
        streams = [generator.stream(prompt, **OPTIONS) for prompt in (PROMPT, PROMPT[:5])]
        for stream in streams:
            next(stream)
        assert generator.free_slots == 0
        return [stream.result().tokens for stream in streams]

    bundle = bundles(slots=2)
    assert together(Generator(bundle)) == together(parity.on_the_cpu(bundle))


def test_ssd_drafts_on_a_second_stream_while_the_target_is_at_work(card, bundles):
    generator = Generator(bundles(), draft_device=0)
    options = OPTIONS | {"mode": "ssd", "fallback": "redraft"}
    card.calls.clear()
    result = generator.generate(PROMPT, **options)
    assert result.tokens == parity.on_the_cpu(bundles()).generate(PROMPT, **options).tokens
    assert result.stats.cache_hits > 0

    busy, overlaps = set(), 0  # the streams with a launch that has not been waited for
    for call in card.calls:
        if call.symbol == "cuGraphLaunch":
            busy.add(call.arguments[1])
            overlaps += len(busy) == 2
        elif call.symbol == "cuStreamSynchronize":
            busy.discard(call.arguments[0])
    threads = {call.thread for call in card.calls if call.symbol == "cuGraphLaunch"}
    assert overlaps > 0
    assert threads > {threading.get_ident()}


def test_a_generator_gives_back_all_that_it_took(card, bundles):
    Generator(bundles()).generate(PROMPT, max_tokens=5)
    gc.collect()
    for taken, given_back in {
        "cuMemAlloc_v2": "cuMemFree_v2",
        "cuMemHostAlloc": "cuMemFreeHost",
        "cuStreamCreate": "cuStreamDestroy_v2",
        "cuStreamEndCapture": "cuGraphDestroy",
        "cuGraphInstantiateWithFlags": "cuGraphExecDestroy",
        "cuCtxPushCurrent_v2": "cuCtxPopCurrent_v2",
        "cuDevicePrimaryCtxRetain": "cuDevicePrimaryCtxRelease_v2",
    }.items():
        assert card.count(taken) == card.count(given_back) > 0, taken
