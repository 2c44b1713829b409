"""In fp32, greedy output is the target's own, whatever the draft does."""

import pytest

from ssdc_runtime import Generator
from toys import checkpoints, reference
from toys.backends import WatchedBackend

PROMPT = reference.random_prompt(9)
DEPTH, CHUNK, CONTEXT = 4, 64, 192
both_shapes = pytest.mark.parametrize("shape", ["chain", "tree"])


@both_shapes
@pytest.mark.parametrize("draft", ["perfect", "partial", "useless"])
def test_output_equals_transformers(toy, target, draft, shape):
    for seed in range(3):
        prompt = reference.random_prompt(5 + seed, seed)
        result = toy(draft, shape).generate(prompt, max_tokens=60)
        assert result.tokens == reference.greedy(target, prompt, 60)
        assert len(result.tokens) == 1 + result.stats.rounds + result.stats.accepted
        low, high = {"perfect": (4.9, 5), "partial": (1.3, 4.5), "useless": (1, 1.2)}[draft]
        assert low <= result.tokens_per_round <= high


def test_side_branches_win_and_are_compacted(toy_bundle, toy, target):
    backend = WatchedBackend()
    tree = Generator(toy_bundle("partial", "tree"), backend=backend).generate(
        PROMPT, max_tokens=120
    )
    assert tree.tokens == reference.greedy(target, PROMPT, 120)
    assert {"compact.target", "compact.draft"} <= set(backend.ran)
    assert tree.stats.rounds < toy("partial", "chain").generate(PROMPT, max_tokens=120).stats.rounds


def test_a_chain_is_never_compacted(toy_bundle):
    backend = WatchedBackend()
    Generator(toy_bundle("partial", "chain"), backend=backend).generate(PROMPT, max_tokens=60)
    assert {*backend.ran} == {"target", "draft", "propose.greedy", "verify.greedy"}


def test_plain_mode_leaves_the_draft_alone(toy_bundle, target):
    backend = WatchedBackend()
    generator = Generator(toy_bundle("partial", "tree"), backend=backend)
    assert generator.generate(PROMPT, max_tokens=20, mode="plain").tokens == reference.greedy(
        target, PROMPT, 20
    )
    assert {*backend.ran} == {"target", "verify.greedy"}


def test_a_recipe_needs_no_draft(build, target):
    assert Generator(build(target)).generate(PROMPT, max_tokens=20).tokens == reference.greedy(
        target, PROMPT, 20
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1, "top_k": 1, "verify": "coupled"},
        {"temperature": 1, "top_k": 1, "verify": "rejection"},
    ],
)
@both_shapes
def test_the_target_as_its_own_draft_is_always_accepted(toy, target, shape, options):
    result = toy("perfect", shape).generate(PROMPT, max_tokens=1 + 6 * (DEPTH + 1), **options)
    assert result.tokens == reference.greedy(target, PROMPT, len(result.tokens))
    assert (result.stats.rounds, result.stats.accepted) == (6, 6 * DEPTH)
    if shape == "chain" or options:  # top-k 1 leaves a tree no siblings
        assert result.stats.drafted == result.stats.accepted


@both_shapes
@pytest.mark.parametrize("length", [1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK + 21])
def test_prompts_around_the_chunk_size(toy, target, shape, length):
    prompt = reference.random_prompt(length, seed=length)
    result = toy("partial", shape).generate(prompt, max_tokens=12, deterministic=True)
    assert result.tokens == reference.greedy(target, prompt, 12)
    assert result.stats.prefill_tokens == length


@both_shapes
@pytest.mark.parametrize("draft", ["perfect", "partial"])
def test_the_whole_context_is_usable(toy, target, draft, shape):
    for room in range(1, 15):
        prompt = reference.random_prompt(CONTEXT - room, seed=room)
        result = toy(draft, shape).generate(prompt, max_tokens=None if room % 2 else 1000)
        assert (result.tokens, result.finish_reason) == (
            reference.greedy(target, prompt, room),
            "length",
        )


@both_shapes
@pytest.mark.parametrize("draft", ["perfect", "partial"])
@pytest.mark.parametrize(
    "penalties",
    [
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.5},
        {"presence_penalty": 1.5},
        {"presence_penalty": -2.0},  # a reward makes tokens repeat within one path
        {"frequency_penalty": 0.7},
        {"frequency_penalty": -0.7},
        {"repetition_penalty": 1.2, "presence_penalty": -3.0, "frequency_penalty": 0.5},
    ],
)
def test_penalties_equal_one_token_at_a_time(toy, target, draft, shape, penalties):
    prompt = reference.random_prompt(30)
    result = toy(draft, shape).generate(prompt, max_tokens=51, **penalties)
    assert result.tokens == reference.penalised_greedy(target, prompt, 51, penalties)
    assert result.tokens != toy(draft, shape).generate(prompt, max_tokens=51).tokens
    assert draft != "perfect" or result.stats.rounds == 10  # the draft is penalised alike


@pytest.mark.parametrize(("target_rows", "draft_rows"), [(384, 320), (320, 384)])
@pytest.mark.parametrize("options", [{}, {"temperature": 1, "top_k": 1, "verify": "rejection"}])
def test_embeddings_may_be_padded_differently(build, target_rows, draft_rows, options):
    target = checkpoints.random_model(vocab_size=target_rows)
    draft = checkpoints.random_model(seed=1, vocab_size=draft_rows)
    result = Generator(build(target, draft)).generate(
        PROMPT, max_tokens=90, repetition_penalty=1.3, **options
    )
    assert result.tokens == reference.greedy(target, PROMPT, 90, repetition_penalty=1.3)
    assert max(result.tokens) >= checkpoints.VOCABULARY


def test_the_draft_may_have_other_special_tokens_and_fewer_positions(build, target):
    expected = reference.greedy(target, PROMPT, 40)
    draft = checkpoints.random_model(
        max_position_embeddings=16, eos_token_id=expected[3], bos_token_id=7
    )
    assert Generator(build(target, draft)).generate(PROMPT, max_tokens=40).tokens == expected
