"""On the CPU a token's logits are the same bits, however it came to be computed."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from ssdc_runtime import Generator, _core
from toys import checkpoints, layers, reference

PROMPT = reference.random_prompt(40) * 2 + reference.random_prompt(57, seed=1)
# Large enough for every kernel to share its work between threads.
SIZES = {"hidden_size": 192, "intermediate_size": 448, "initializer_range": 0.08}
MODELS = {
    "fp32": {"num_attention_heads": 6, "attention_bias": True},
    "int8": {"num_attention_heads": 6, "num_key_value_heads": 6},
    "int4": {"family": "mistral", "sliding_window": 21},
    "int8 mixture": {"family": "mixtral", "num_attention_heads": 6, "num_experts_per_tok": 3},
    "fp32 mixture": {"family": "qwen3_moe", "num_experts": 12, "moe_intermediate_size": 48},
    "int8 hybrid mixture": {"family": "qwen3_5_moe_text", **layers.QWEN3_5_MOE},
    "int4 mixture": {"family": "granitemoe", "num_attention_heads": 6},
    "int8 gemma mixture": {"family": "gemma4_text", **layers.GEMMA4_MOE},
}
SLOW = ("fp32 mixture", "int8 hybrid mixture", "int4 mixture", "int8 gemma mixture")
CASES = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MODELS]


@pytest.fixture(scope="module", params=CASES)
def bundle(request, build):
    model = checkpoints.random_model(**SIZES | MODELS[request.param])
    precision = request.param.split()[0]
    return build(model, checkpoints.blurred(model, 0.01), precision=precision, slots=3)


@pytest.fixture(scope="module")
def generator(bundle):
    return Generator(bundle, threads=2)


def afresh(generator, tokens):
    generator.logits([258, 258, 258])  # which takes the place of any prefix
    return generator.logits(tokens)[0].tobytes()


def answer(generator, prompt, **options):
    result = generator.generate(prompt, max_tokens=30, logprobs=3, **options)
    return result.tokens, result.logprobs


@pytest.mark.parametrize("path", _core.usable_cpu_paths())
@pytest.mark.slow_after_first
def test_trees_chunks_and_threads_change_no_bit(bundle, path, monkeypatch):
    monkeypatch.setenv("SSDC_CPU", path)
    alone, shared, chance = Generator(bundle, 1), Generator(bundle, 3), random.Random(0)
    for length, nodes in ((1, 15), (64, 1), (65, 6), (130, 15), (len(PROMPT), 9)):
        prompt, tokens = PROMPT[:length], reference.random_prompt(nodes, length)
        parents, paths = [chance.randint(n // 2, n) for n in range(nodes)], [[]]
        for token, parent in zip(tokens, parents, strict=True):
            paths.append([*paths[parent], token])
        rows = shared.logits(prompt, tokens, parents)
        assert [row.tobytes() for row in rows] == [afresh(alone, prompt + path) for path in paths]


def test_a_prefix_that_was_computed_a_token_at_a_time_changes_no_bit(bundle, generator):
    stepwise = Generator(bundle, 1)
    for length in range(1, len(PROMPT) + 1):
        last = stepwise.logits(PROMPT[:length])
    assert last[0].tobytes() == afresh(generator, PROMPT)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.8, "top_p": 0.9, "frequency_penalty": 0.2, "seed": 3}]
)
def test_every_mode_has_one_text_alone_or_in_a_batch(generator, options):
    prompts = [PROMPT, PROMPT[:5], PROMPT[30:100]]
    expected = [answer(generator, prompt, mode="plain", **options) for prompt in prompts]
    for mode in ("sd", "ssd"):
        assert [answer(generator, prompt, mode=mode, **options) for prompt in prompts] == expected
    with ThreadPoolExecutor(3) as pool:
        together = [
            pool.submit(answer, generator, prompt, mode=mode, **options)
            for prompt, mode in zip(prompts, ("sd", "ssd", "plain"), strict=True)
        ]
    assert [future.result() for future in together] == expected


@pytest.mark.skipif(len(_core.usable_cpu_paths()) < 3, reason="needs two paths that fuse")
def test_the_vector_paths_give_the_same_bits(bundle, monkeypatch):
    found = set()
    for path in _core.usable_cpu_paths()[:-1]:
        monkeypatch.setenv("SSDC_CPU", path)
        found.add(Generator(bundle, 1).logits(PROMPT, [1, 2, 3]).tobytes())
    assert len(found) == 1
