"""Every path's kernel computes what its operator's function in standard ONNX defines."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight
from ssdc.graphs.scores import Rows
from ssdc.graphs.tree_pass import Lineage, Pass
from ssdc.kernels import attention, products, rows
from ssdc.kernels.sampling import KernelSampler
from ssdc.lowering.cpu import gated_delta
from ssdc.lowering.rotated_int8 import turn
from ssdc.models.family import ACTIVATIONS, Recurrence
from ssdc.quantisation.products import Matrix
from toys import reference

seeds = pytest.mark.parametrize("seed", range(12))


def assert_close(defined, found, tolerance):
    """Relative to the largest value of each output."""
    for outputs in found:
        for ours, expected in zip(outputs, defined, strict=True):
            limit = tolerance * np.abs(expected).max()
            np.testing.assert_allclose(ours, expected, rtol=0, atol=limit)


def activations(chance, inputs):
    """From one token to several tiles of them, with outliers and a row of zeros."""
    x = chance.standard_t(3, (chance.choice([1, 2, 5, 13, 14, 15, 31, 70]), inputs))
    x[3:4] = 0
    return x.astype(np.float32)


def matrix_of(levels, storage, block, scales, zeros=None):
    parts = [
        Levels(levels[n : n + 10], scales[n : n + 10], None if zeros is None else zeros[n : n + 10])
        for n in range(0, len(levels), 10)
    ]
    return Matrix([Weight("w", levels.shape, levels.dtype)], storage, block, parts, zeros is None)


@seeds
def test_the_fp32_product(trial, seed):
    chance = np.random.default_rng(seed)
    values = chance.normal(size=(chance.integers(1, 200), chance.integers(1, 700))).astype("f")
    stored = SimpleNamespace(floats=lambda start, stop: values[start:stop])
    x = activations(chance, values.shape[1])
    result = products.float_product(trial.input(x), [Weight("w", values.shape, x.dtype, stored)])
    defined, found = trial.run(result, fuses=True)
    assert_close(defined, found, 3e-6)
    assert_close([x @ values.T], [defined], 3e-6)


@seeds
def test_the_int8_product(trial, seed):
    chance = np.random.default_rng(seed)
    size = [1, 2, 8, 16, 64, products.LARGEST_TURN][seed % 6]
    shape = chance.integers(1, 200), size * chance.integers(1, max(4, 300 // size))
    levels = chance.integers(-64, 65, shape, np.int8)
    levels[0, ::2], levels[0, 1::2] = 127, 1  # the largest pairs that are allowed
    levels[-1] = -64
    scales = chance.uniform(0.5, 2, (shape[0], 1)).astype("f")
    x = activations(chance, shape[1])
    x[-1] = turn(np.ones((1, shape[1]), "f"), size)  # every level is then the largest
    matrix = matrix_of(levels, DataType.INT8, shape[1], scales)
    defined, found = trial.run(products.int8_product(trial.input(x), matrix, size))
    assert_close(defined, found, 3e-7)
    assert_close([turn(x, size) @ (levels * scales).T], [defined], 0.05)


@seeds
def test_the_int4_product(trial, seed):
    chance, size = np.random.default_rng(seed), [1, 4, 64][seed % 3]
    shape = chance.integers(1, 200), max(products.INT4_BLOCK, size) * chance.integers(1, 12)
    levels = chance.integers(-8, 8, shape, np.int8)
    levels[0], levels[-1] = 7, -8
    scales = chance.uniform(-2, 2, (shape[0], shape[1] // products.INT4_BLOCK)).astype("f")
    x, gains = activations(chance, shape[1]), 2 ** chance.uniform(-1, 1, shape[1]).astype("f")
    x[-1] = turn(np.ones((1, shape[1]), "f"), size) / gains
    matrix = matrix_of(levels, DataType.INT4, products.INT4_BLOCK, scales)
    defined, found = trial.run(products.int4_product(trial.input(x), matrix, gains, size))
    assert_close(defined, found, 2e-6)
    values = levels * scales.repeat(products.INT4_BLOCK, 1)
    assert_close([turn(x * gains, size) @ values.T], [defined], 0.05)


@seeds
@pytest.mark.parametrize("storage", [DataType.INT4, DataType.INT8])
def test_the_block_products(trial, storage, seed):
    chance, limit = np.random.default_rng(seed), 2 ** (storage.bitwidth - 1)
    block = int(chance.choice([16, 32]))
    shape = chance.integers(1, 200), block * chance.integers(1, 12)
    levels = chance.integers(-limit, limit, shape, np.int8)
    levels[0], levels[-1] = limit - 1, -limit
    blocks = (shape[0], shape[1] // block)
    scales = chance.uniform(-2, 2, blocks).astype("f")
    zeros = chance.integers(-limit, limit, blocks, np.int8) if seed % 2 else None
    x = activations(chance, shape[1])
    x[-1] = -1
    matrix = matrix_of(levels, storage, block, scales, zeros)
    defined, found = trial.run(products.block_product(trial.input(x), matrix))
    assert_close(defined, found, 2e-6)
    values = levels.astype("f") - (0 if zeros is None else zeros.repeat(block, 1))
    assert_close([x @ (values * scales.repeat(block, 1)).T], [defined], 0.05)


def random_tree(chance, span, start, depth):
    """The positions and paths of a tree under `start` held rows."""
    paths = []
    for node in range(span):
        parents = [[], *(path for path in paths if len(path) <= depth)]
        paths.append([start + node, *parents[chance.integers(len(parents))]])
    positions = [start + len(path) - 1 for path in paths]
    return positions, [path + path[-1:] * (depth + 1 - len(path)) for path in paths]


def random_cache(trial, chance, shape, is_int8):
    if not is_int8:
        return [trial.input(chance.normal(size=shape)) for _ in "kv"]
    levels = [trial.input(chance.integers(-127, 128, shape)).cast(DataType.INT8) for _ in "kv"]
    steps = [trial.input(chance.uniform(0.01, 0.1, (*shape[:3], 1))) for _ in "kv"]
    return [*levels, *(step.cast(DataType.BFLOAT16) for step in steps)]


def readable(results):
    """numpy has no bf16. The types are stated, as a bundle's are, since ours are not inferred."""
    for x in results:
        x.value.dtype = x.dtype
    return [x.cast(DataType.FLOAT) for x in results]


@pytest.mark.parametrize(
    ("seed", "is_int8"), [*((n, False) for n in range(32)), *((n, True) for n in range(16, 30))]
)
def test_tree_attention(trial, seed, is_int8):
    chance = np.random.default_rng(seed)
    slots, span, depth, key_heads, group = (int(chance.integers(1, n)) for n in (4, 20, 6, 5, 5))
    size, capacity = int(chance.choice([2, 6, 16, 40, 64, 80])), int(chance.integers(24, 200))
    angles = chance.uniform(0, 7, (capacity, chance.integers(1, size // 2 + 1)))
    first, sliding = seed % 2, int(chance.choice([capacity, capacity, 1, 3, 17]))

    cap, is_shared, base = (2.0 * (seed % 3), seed >= 26, seed % 4 * 7) if seed >= 20 else (0, 0, 0)
    angles = np.concatenate([angles[:base], angles])

    members, places, own = [], [], []
    for slot in range(slots):
        count = int(chance.integers(slot == 0, span + 1))  # a later slot may be idle
        members.append([len(places) + min(n, count - 1) if count else 0 for n in range(span)])
        places += range(slot * span, slot * span + count)
        start = int(chance.choice([0, capacity - span, chance.integers(capacity - span)]))
        positions, paths = random_tree(chance, span, start, depth)
        prefix = [[start]] * span
        if chance.random() < 0.3:  # a prompt's chunk
            positions = list(range(start, start + span))
            prefix, paths = [[n] for n in positions], [[n] * (depth + 1) for n in positions]
        caches = random_cache(trial, chance, (1, key_heads, capacity, size), is_int8)
        inputs = [trial.input(x) for x in (np.add(positions, base), [start], prefix, paths)]
        own.append(
            (caches, Pass(*inputs, None, None, first, trial.input([base]) if base else None))
        )
    results = attention.tree_attention(
        trial.input(
            chance.normal(size=(len(places), key_heads * (group + 2 * (not is_shared)) * size))
        ),
        (trial.input(members), trial.input(places)),
        [trial.input(np.cos(angles)), trial.input(np.sin(angles))],
        own,
        key_heads * group,
        sliding,
        cap,
        is_shared=is_shared,
        turn=math.gcd(size, products.LARGEST_TURN) * is_int8,
    )
    assert_close(*trial.run(readable(results), [2] + [4] * (len(results) - 1), fuses=True), 3e-6)


@seeds
def test_the_gated_delta_rule(trial, seed):
    """A chain is folded, or a tree goes on below it, from the rows that an earlier pass left."""
    chance, goes_on, count = np.random.default_rng(seed), seed % 2, 8
    heads, group, history, span = (int(chance.integers(1, n)) for n in (4, 4, 5, 40))
    size = Recurrence(heads, heads * group, *map(int, chance.choice([3, 16, 70], 2)), history)
    chain = np.sort(chance.choice(count, chance.integers(count), replace=False))
    on_chain = np.isin(range(count), chain).astype(int)
    table = chance.normal(size=(count, sum(size.row))) * 0.2
    *_, decays, sums = np.split(table, np.cumsum(size.row[:-1]), axis=1)
    decays[:] = -abs(decays)
    sums[:] = np.cumsum(decays * on_chain[:, None], axis=0)
    paths = [sorted({*path}) for path in random_tree(chance, span, 0, span)[1]]
    before = [*range(history), *~chain]
    earlier = before if goes_on else before[:history]
    lineage = (
        on_chain * (not goes_on),
        before[:history] if goes_on else before[-history:],
        [np.isin(range(span), path).astype(int) for path in paths],
        [on_chain * goes_on] * span,
        [[*earlier, *np.add(path[:-1], history).astype(int)][-history:] for path in paths],
    )
    shapes = [(span, size.channels), (span, 2 * size.value_heads), (history + 1, size.channels)]
    shapes += [(heads, group, size.key_size, size.value_size), (history, size.channels)]
    x, gates, filters, *old = (chance.normal(size=shape) for shape in shapes)
    operands = x, gates, filters, -chance.uniform(0, 1, (2, size.value_heads)), *old, table
    results = gated_delta(
        size, span, Lineage(*map(trial.input, lineage)), *map(trial.input, operands)
    )
    assert_close(*trial.run(results, [2, 4, 2, 2], fuses=True), 1e-5)


@pytest.mark.parametrize(("sources", "destination"), [([9], 0), ([4, 6, 7, 7, 7], 3), ([5, 4], 4)])
@pytest.mark.parametrize("is_int8", [False, True])
def test_moving_rows(trial, sources, destination, is_int8):
    chance = np.random.default_rng(0)
    caches = [x for _ in range(2) for x in random_cache(trial, chance, (1, 3, 10, 5), is_int8)]
    results = attention.move_rows(trial.input(sources), trial.input([destination]), caches)
    assert_close(*trial.run(readable(results), [4] * len(results)), 0)


@seeds
def test_the_norm_and_the_gates(trial, seed):
    chance = np.random.default_rng(seed)
    size = int(chance.choice([1, 3, 15, 16, 17, 100, 2049]))
    x = trial.input(activations(chance, 2 * size) * chance.choice([1e-3, 1, 60]))
    normed = rows.rms_norm(x, trial.input(chance.normal(size=2 * size)), 1e-5)
    gated = [rows.gate(x, activation) for activation in ACTIVATIONS]
    capped = rows.soft_cap(trial.input(activations(chance, size) * 30), 5)
    assert_close(*trial.run([normed, *gated, capped]), 2e-6)


FILTERS = [
    {},
    {"temperature": 0.3, "top_k": 1},
    {"top_k": 300},
    {"top_k": 10**6},
    {"top_p": 0.2},
    {"temperature": 3.0, "top_p": 0.97},
    {"min_p": 0.01},
    {"temperature": 1.3, "top_k": 40, "top_p": 0.9, "min_p": 0.05},
    {"repetition_penalty": 1.7, "presence_penalty": -0.5, "frequency_penalty": 0.4, "top_k": 9},
]


@pytest.mark.parametrize("vocabulary", [37, 5003])
@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_scores_match_their_body_and_transformers(trial, options, vocabulary):
    logits = np.random.default_rng(0).normal(0, 3, (3, vocabulary)).astype("f")
    prompt, output, paths = [1, 2, 2, int(logits[0].argmax())], [2, 5, 5], [[], [5, 5], [7, 1]]
    counts = 2 * np.bincount(output, minlength=vocabulary) + np.isin(range(vocabulary), prompt)
    settings = {"temperature": 1, "noise": 1, "top_k": 0, "top_p": 1, "min_p": -math.inf}
    settings |= {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0} | options
    if "min_p" in options:
        settings["min_p"] = math.log(options["min_p"])
    drafted = [path + [-1] * (3 - len(path)) for path in paths]
    inputs = map(trial.input, (logits, [[*settings.values()]], counts, drafted))
    scores, _ = KernelSampler().scores(Rows(*inputs, vocabulary, 3), wide=False)
    (defined,), ((ours,), *_) = trial.run(scores)
    np.testing.assert_allclose(ours, defined, atol=1e-5)
    for row, found, path in zip(logits, np.exp(ours.astype(float)), paths, strict=True):
        expected = reference.process(row, prompt, output + path, options)
        np.testing.assert_allclose(found / found.sum(), expected, rtol=1e-4)


@seeds
def test_noise_and_ranking(trial, seed):
    chance, sampler = np.random.default_rng(seed), KernelSampler()
    size = int(chance.choice([1, 7, 33, 259, 4099]))
    values = chance.normal(0, 3, (4, size)).round(seed % 3)  # with ties
    values[1, 1:] = -math.inf
    x, keys = trial.input(values), trial.input(chance.integers(2**31, size=(4, 4)))
    noisy = sampler.perturb(x, keys, trial.input([[float(seed > 0)]]), size)
    defined, (found, *_) = trial.run([noisy, *sampler.top(x, min(size, 1 + 3 * seed))])
    np.testing.assert_allclose(found[0], defined[0], atol=1e-5)
    np.testing.assert_array_equal(found[1:], defined[1:])
