"""A request goes on from the longest prefix that any slot holds under its salt."""

import random
from functools import cache
from itertools import zip_longest

import pytest

from ssdc_runtime import Generator
from standins.machine import remove_gpus
from toys import checkpoints, layers, parity, reference
from toys.backends import WatchedBackend

SYSTEM = reference.random_prompt(150)
PROMPTS = [[*SYSTEM, n, *reference.random_prompt(4, n)] for n in range(3)]
FAMILIES = {"llama": {}, "qwen3_5_text": layers.QWEN3_5, "mistral": {"sliding_window": 9}}


@pytest.fixture(scope="module")
def bundle_of(build):
    @cache
    def bundle_of(family="llama", **settings):
        model = checkpoints.random_model(family=family, **FAMILIES[family])
        sizes = {"context": 512, "slots": 3, "speculation": {"depth": 3, "nodes": 6}}
        return build(model, checkpoints.blurred(model, 0.005), **sizes | settings)

    return bundle_of


def busy(generator, prompt, **options):
    """A request that keeps its slot."""
    stream = generator.stream(prompt, max_tokens=200, **options)
    next(stream), next(stream)
    return stream


def afresh(generator, prompt, **options):
    result = generator.generate(prompt, deterministic=True, **options)
    assert result.stats.prefill_tokens == len(prompt)
    return result


def together(generator, prompts, **options):
    """They all hold slots before the first pass."""
    streams = [generator.stream(prompt, **options) for prompt in prompts]
    for stream in streams:
        stream.enqueue(generator.reserve(0))
    for _ in zip_longest(*streams):
        pass
    return [stream.result() for stream in streams]


@pytest.mark.parametrize("mode", ["sd", "ssd"])
def test_a_busy_slot_lends_its_prefix_and_its_drafts(bundle_of, mode):
    drafted = []

    class Backend(WatchedBackend):
        def write(self, buffer, offset, data):
            if buffer == "draft.tokens":
                drafted.append(len(data) // 4)
            return super().write(buffer, offset, data)

    generator = Generator(bundle_of(), backend=Backend())
    options = {"max_tokens": 20, "logprobs": 2, "mode": mode}
    first = busy(generator, PROMPTS[0])
    drafted.clear()
    second = generator.generate(PROMPTS[1], **options)
    assert (second.stats.prefill_tokens, generator.free_slots) == (5, 2)
    assert max(drafted) < 64  # no chunk
    expected = afresh(generator, PROMPTS[1], **options)
    assert (second.logprobs, second.stats.accepted) == (expected.logprobs, expected.stats.accepted)
    assert first.result().tokens == afresh(generator, PROMPTS[0], max_tokens=200).tokens


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow_after_first
def test_prompts_that_arrive_together_compute_their_prefix_once(bundle_of, family):
    generator, options = Generator(bundle_of(family), threads=1), {"max_tokens": 30, "logprobs": 2}
    results = together(generator, PROMPTS, **options)
    assert sum(result.stats.prefill_tokens for result in results) == len(SYSTEM) + 3 * 5
    for prompt, result in zip(PROMPTS, results, strict=True):
        expected = afresh(generator, prompt, **options)
        assert (result.logprobs, result.stats.accepted) == (
            expected.logprobs,
            expected.stats.accepted,
        )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow_after_first
def test_no_borrowed_prefix_changes_a_bit(bundle_of, family):
    used, fresh = (Generator(bundle_of(family), threads=1) for _ in "uf")
    chance, texts, spared = random.Random(0), [SYSTEM], 0
    options = {"max_tokens": 12, "logprobs": 1}
    for turn in range(8):
        text = chance.choice(texts[-3:])
        cuts = [len(text) - chance.choice([0, 1, 5, 14, 30, 70]) for _ in range(3)]
        prompts = [text[:cut] + reference.random_prompt(chance.randrange(30), cut) for cut in cuts]
        results = together(used, prompts, mode=("sd", "ssd", "plain")[turn % 3], **options)
        for prompt, result in zip(prompts, results, strict=True):
            assert result.logprobs == afresh(fresh, prompt, **options).logprobs
            texts.append(prompt + result.tokens if len(prompt) > 100 else SYSTEM)
            spared += len(prompt) - result.stats.prefill_tokens
    assert spared > 2000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "attention"),
    [("tensorrt", "primitives"), ("tensorrt", "fused"), ("jetpack6", "primitives")],
)
def test_each_layout_of_a_gpus_cache_is_copied(bundle_of, monkeypatch, platform, attention):
    remove_gpus(monkeypatch)
    parity.compute_fp16_in_fp32(monkeypatch, platform)
    bundle = bundle_of(platform=platform, attention=attention, precision="fp16")
    generator = parity.on_the_cpu(bundle)
    results = together(generator, PROMPTS, max_tokens=20)
    assert sum(result.stats.prefill_tokens for result in results) < 2 * len(SYSTEM)
    for prompt, result in zip(PROMPTS, results, strict=True):
        assert result.tokens == afresh(generator, prompt, max_tokens=20).tokens


def test_a_salt_hides_a_prefix_from_every_other(bundle_of):
    generator = Generator(bundle_of(), threads=1)

    def computed(salt):
        return generator.generate(PROMPTS[1], max_tokens=1, cache_salt=salt).stats.prefill_tokens

    first = busy(generator, PROMPTS[0], cache_salt="ada")
    assert [computed(salt) for salt in (None, "bob", "Ada", "ada")] == [155, 155, 155, 5]
    first.close()
    assert [computed(salt) for salt in ("eve", "eve", "")] == [155, 1, 155]


@pytest.mark.parametrize("salt", [7, b"ada", "\ud800", "é" * 513])
def test_a_bad_salt_is_refused_without_being_shown(toy, salt):
    with pytest.raises(ValueError, match=r"^cache_salt (must be a string|has 1026 bytes)"):
        toy("partial", "tree").generate([1], cache_salt=salt)


def test_a_failed_copy_loses_nothing(bundle_of):
    class Backend(WatchedBackend):
        fails = False

        def copy(self, to, *arguments):
            if self.fails and to.endswith(".cache.1.key"):
                self.fails = False
                raise RuntimeError("no copy")
            return super().copy(to, *arguments)

    generator = Generator(bundle_of(), backend=(backend := Backend()))
    first, backend.fails = busy(generator, PROMPTS[0]), True
    with pytest.raises(RuntimeError, match="no copy"):
        generator.generate(PROMPTS[1], max_tokens=9)
    again = generator.generate(PROMPTS[1], max_tokens=9)
    assert again.tokens == afresh(generator, PROMPTS[1], max_tokens=9).tokens
    first.close()
