"""The adaptive policy and prompt lookup.

No test here depends on a timing. Tests of what the policy decides set `deterministic`, under
which it prices work by the models' sizes.
"""

import random

import pytest

from ssdc_runtime import Generator
from toys import checkpoints, oddities, reference
from toys.backends import AuditedBackend, WatchedBackend

PROMPT = reference.random_prompt(9)
BLIND = {"deterministic": True}


@pytest.fixture(scope="module")
def small():
    return checkpoints.random_model(num_hidden_layers=1)


@pytest.fixture(scope="module")
def large(small):
    """`small`, and eleven more layers that change only a little, so that drafting pays."""
    model = checkpoints.random_model(seed=1, num_hidden_layers=12, intermediate_size=96)
    model.load_state_dict(small.state_dict(), strict=False)
    for layer in model.model.layers[1:]:
        layer.self_attn.o_proj.weight *= 0.04
        layer.mlp.down_proj.weight *= 0.04
    return model


@pytest.fixture(scope="module")
def bundle(build, large, small):
    return build(large, small, context=512)


def parrot():
    """A model that goes round a cycle of seven tokens."""
    model = checkpoints.random_model()
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    model.lm_head.weight[:7] = 3 * model.model.embed_tokens.weight[:7].roll(1, 0)
    return model


@pytest.mark.parametrize("options", [{}, BLIND, {"frequency_penalty": -0.2}])
def test_output_is_the_targets_own_and_every_pass_is_sound(bundle, large, options):
    generator = Generator(bundle, backend=AuditedBackend())
    for seed in range(3):
        prompt = random.Random(seed).choices(range(12), k=30)  # with repeats, for lookup
        result = generator.generate(prompt, max_tokens=30, **options)
        assert result.tokens == reference.penalised_greedy(large, prompt, 30, options)


def test_a_good_draft_is_used_and_trees_vary(bundle):
    backend, widths = WatchedBackend(), set()
    generator = Generator(bundle, backend=backend)
    backend.before = lambda calls: widths.update(
        port.shape[0] for port in calls[0].inputs if port.buffer == "verify.children"
    )
    assert generator.generate(PROMPT, max_tokens=150, **BLIND).tokens_per_round > 2
    assert len(widths) > 4


def test_a_useless_draft_is_switched_off_but_still_tried(build, large):
    backend = WatchedBackend()
    useless = checkpoints.random_model(seed=9, num_hidden_layers=1, initializer_range=0.5)
    generator = Generator(build(large, useless, context=512), backend=backend)
    generator.generate(PROMPT, max_tokens=250, presence_penalty=100, **BLIND)
    assert 0 < backend.ran[len(backend.ran) // 2 :].count("draft") < 20


def test_drafting_resumes_when_the_draft_recovers(bundle):
    backend = WatchedBackend()
    generator = Generator(bundle, backend=backend)
    backend.ran = []

    def sabotage(calls):
        """For the first 100 rounds, the draft offers only a token that the target never takes."""
        if calls[0].graph.startswith("propose") and backend.ran.count("target") < 100:
            size = backend.sizes["propose.tokens"]
            backend.write("propose.tokens", 0, PROMPT[0].to_bytes(4, "little") * (size // 4))

    backend.after = sabotage
    generator.generate(PROMPT, max_tokens=400, repetition_penalty=1.5, **BLIND)
    rounds = " ".join(backend.ran).split("verify.coupled")
    assert sum("draft" in work for work in rounds[60:100]) < 10
    assert sum("draft" in work for work in rounds[130:170]) > 30


@pytest.mark.parametrize("with_draft", [False, True])
def test_lookup_follows_a_repeat_far(build, small, with_draft):
    model = parrot()
    generator = Generator(build(model, small if with_draft else None))
    result = generator.generate([0], max_tokens=150, **BLIND)
    assert result.tokens == reference.greedy(model, [0], 150)
    assert result.tokens_per_round > 5
    assert result.stats.accepted_by_depth[14] > 0
    assert result.stats.looked_up > 100


def test_a_fixed_tree_uses_no_lookup(build, small):
    generator = Generator(build(parrot(), small, speculation={"depth": 3}))
    assert generator.generate([0], max_tokens=60).tokens_per_round < 1.2


def test_a_coupled_seed_has_one_text_whatever_the_policy_chose(bundle):
    generator = Generator(bundle)
    options = {"max_tokens": 60, "temperature": 0.7, "top_k": 20, "seed": 3}
    texts = [
        generator.generate(PROMPT, **options, **choice).tokens
        for choice in ({"mode": "plain"}, {}, BLIND, {"depth": 2})
    ]
    assert texts == texts[:1] * 4


@pytest.mark.parametrize("options", [BLIND, {"temperature": 0.5, "verify": "rejection", "seed": 2}])
def test_a_repeatable_request_ignores_timings_and_history(bundle, options):
    fresh, used = Generator(bundle), Generator(bundle)
    used.generate([5, 5, 5], max_tokens=80, **options | {"seed": None, "deterministic": False})
    first, second = (
        generator.generate(PROMPT, max_tokens=80, **options) for generator in (fresh, used)
    )
    assert (first.tokens, first.stats.drafted) == (second.tokens, second.stats.drafted)


@pytest.mark.parametrize("verify", ["rejection", "coupled"])
@pytest.mark.slow_after_first
def test_lookup_and_draft_in_one_tree_keep_the_distribution(build, tmp_path, verify):
    # With three live tokens, lookup always has a match, and draws often repeat its token.
    target = checkpoints.random_model(seed=2, num_hidden_layers=1)
    target.lm_head.weight[3:] = 0
    target.model.embed_tokens.weight[:, 0], target.lm_head.weight[:3, 0] = 3.0, 3.0
    draft = checkpoints.blurred(target, 0.03)
    cheap = oddities.with_draft_size(build(target, draft), tmp_path, 1000)
    backend = WatchedBackend()
    generator = Generator(cheap, backend=backend)

    mixed = []

    def watch(calls):
        ports = {port.buffer: port for port in calls[-1].inputs}
        if "verify.drawn" in ports:
            drawn, children = (
                backend.array(ports[f"verify.{name}"]) for name in ("drawn", "children")
            )
            mixed.append(((children[:, 0] > 0) & (drawn[:, 0] == 0) & (drawn[:, 1] == 1)).any())

    backend.before = watch

    prompt, options = [0, 1, 2, 0, 0, 2, 1, 1, 0, 1], {"temperature": 1.0, "top_k": 3}
    samples = [
        tuple(
            generator.generate(
                prompt, max_tokens=5, seed=seed, verify=verify, **options, **BLIND
            ).tokens
        )
        for seed in range(2000)
    ]
    exact = reference.sequence_probabilities(target, prompt, 5, options, 5 / len(samples))
    assert reference.chi_square(samples, exact) > 1e-3
    assert verify == "coupled" or sum(mixed) > 500


def test_depth_asks_for_a_chain(bundle, build, large):
    stats = Generator(bundle).generate(PROMPT, max_tokens=40, depth=2).stats
    assert (stats.drafted, len(stats.reached_by_depth)) == (sum(stats.reached_by_depth), 2)
    assert sum(stats.accepted_by_depth) == stats.accepted
    with pytest.raises(ValueError, match="depth is 16"):
        Generator(bundle).generate(PROMPT, depth=16)
    with pytest.raises(ValueError, match="has none"):
        Generator(build(large)).generate(PROMPT, depth=2)
