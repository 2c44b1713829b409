"""Seeded property tests of trees and caches. AuditedBackend checks every pass as it runs."""

import random

import numpy as np
import pytest

from ssdc_runtime import Generator, _core
from toys import checkpoints, reference
from toys.backends import AuditedBackend, WatchedBackend


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow_after_first
def test_every_token_sees_its_own_path_and_nothing_else(build, target, seed):
    chance = random.Random(seed)
    depth, context = chance.randint(1, 6), chance.choice([12, 40, 100])
    speculation = {"depth": depth, "nodes": chance.randint(depth, 24)}
    models = {"target": target, "draft": checkpoints.blurred(target, chance.uniform(0.005, 0.04))}
    backend = AuditedBackend()
    generator = Generator(
        build(*models.values(), context=context, speculation=speculation), backend=backend
    )

    history = []
    for _ in range(8):  # requests that share a random part of the one before
        prompt = history[: chance.randint(0, len(history))] + reference.random_prompt(
            3, chance.random()
        )
        prompt = prompt[: context - 1]
        result = generator.generate(
            prompt,
            max_tokens=chance.randint(1, 50),
            temperature=chance.choice([0, 0.3]),
            verify=chance.choice(["coupled", "rejection"]),
            mode=chance.choice(["sd", "sd", "plain"]),
            seed=seed,
        )
        history = prompt + result.tokens
        assert result.stats.drafted <= result.stats.rounds * speculation["nodes"]
        scored = {sequence for role, sequence, _ in backend.scored if role == "target"}
        assert all(tuple(history[:end]) in scored for end in range(len(prompt), len(history)))

    for role, sequence, logits in chance.sample(backend.scored, min(60, len(backend.scored))):
        np.testing.assert_allclose(logits, reference.logits(models[role], sequence)[-1], atol=1e-4)


def test_a_tree_has_the_size_that_the_recipe_gives(toy):
    assert toy("perfect", "tree").generate([1], max_tokens=11).stats.drafted == 2 * 12


def test_only_new_tokens_are_computed(toy, target):
    generator, prompt = toy("partial", "tree"), reference.random_prompt(70, seed=4)
    longer = prompt + generator.generate(prompt, max_tokens=20).tokens + [1, 2, 3]
    for request, new in [(longer, 4), (longer, 1), ([*prompt[:30], 256, 5], 2)]:
        result = generator.generate(request, max_tokens=10)
        assert (result.tokens, result.stats.prefill_tokens) == (
            reference.greedy(target, request, 10),
            new,
        )


def test_the_draft_may_be_on_another_backend(toy, toy_bundle):
    backends = {"target": WatchedBackend(), "draft": WatchedBackend()}
    model = _core.Model(toy_bundle("partial", "tree"), backends.get)
    options = model.default_options()
    options.max_tokens, options.temperature, options.seed = 30, 0.5, 3
    options.verify = _core.Verify.rejection
    session, tokens = _core.Session(model, [1, 2], options), []
    while not session.finished:
        tokens += session.step()
    together = toy("partial", "tree").generate(
        [1, 2], max_tokens=30, temperature=0.5, seed=3, verify="rejection"
    )
    assert tokens == together.tokens
    assert "draft" in backends["draft"].ran
    assert "draft" not in backends["target"].ran
