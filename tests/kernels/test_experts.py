"""A mixture's kernels compute what their functions in standard ONNX define."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight
from ssdc.kernels import products
from ssdc.kernels.experts import Routed, blend, route
from ssdc.models.family import Mixture
from ssdc.quantisation.products import Matrix
from ssdc_runtime import _core

EXPERTS, OUTPUTS, INPUTS = 5, 64, 128
STORAGES = ("fp32", "int8", "int4", "int8 blocks", "int4 blocks")


def multiply(storage, x):
    """By the same bank, whenever it is called."""
    chance, shape = np.random.default_rng(0), (EXPERTS * OUTPUTS, INPUTS)
    levels, block = chance.integers(-8, 8, shape, np.int8), INPUTS if storage == "int8" else 32
    values = SimpleNamespace(floats=lambda start, stop: levels[start:stop].astype("f"))
    weight = Weight("w", shape, levels.dtype, values)
    if storage == "fp32":
        return products.float_product(x, [weight])
    scales = chance.uniform(0.5, 2, (shape[0], INPUTS // block)).astype("f")
    zeros = chance.integers(-8, 8, scales.shape, np.int8) if "blocks" in storage else None
    dtype = DataType.INT8 if "int8" in storage else DataType.INT4
    matrix = Matrix([weight], dtype, block, [Levels(levels, scales, zeros)], zeros is None)
    if "blocks" in storage:
        return products.block_product(x, matrix)
    if storage == "int8":
        return products.int8_product(x, matrix, 64)
    return products.int4_product(x, matrix, np.linspace(1, 2, INPUTS, dtype="f"), 64)


def routed(trial, x, choices):
    x = trial.input(x)
    return Routed(x.graph, x.value, x.dtype, trial.input(choices), EXPERTS)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("tokens", "rows"), [(1, 1), (40, 40), (17, 51)])
def test_a_routed_product_has_the_bits_of_the_whole_one(trial, storage, tokens, rows):
    chance = np.random.default_rng(tokens)
    x, choices = chance.normal(size=(rows, INPUTS)), chance.integers(0, EXPERTS, (tokens, 3))
    results = [multiply(storage, routed(trial, x, choices)), multiply(storage, trial.input(x))]
    defined, found = trial.run(results, fuses=storage == "fp32")
    for chosen, every in found:
        own = np.arange(choices.size) * rows // choices.size
        np.testing.assert_array_equal(chosen, every.reshape(rows, EXPERTS, -1)[own, choices.flat])
        np.testing.assert_allclose(chosen, defined[0], atol=3e-6 * np.abs(chosen).max())


@pytest.mark.parametrize(
    ("choices", "problem"),
    [([[EXPERTS]], "not one of the experts"), ([[-1]], "not one"), ([[0], [0]], "do not fit")],
)
def test_a_damaged_choice_is_refused(trial, choices, problem):
    result = multiply("int8", routed(trial, np.ones((1, INPUTS)), choices))
    trial.graph.output("y", result, ["rows", "outputs"])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.register_custom_ops_library(_core.__file__)
    with pytest.raises(Exception, match=problem):
        onnxruntime.InferenceSession(trial.graph.save(), options).run(None, trial.feeds)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize(("experts", "chosen"), [(1, 1), (8, 2), (37, 37), (256, 8)])
def test_routing_and_blending(trial, experts, chosen, normalised):
    chance = np.random.default_rng(experts)
    logits = 4 * chance.normal(size=(30, experts))
    logits[0], logits[1] = 0, logits[1].round()  # the first of equals wins
    results = chance.normal(size=(30 * chosen, 45))
    routes = route(trial.input(logits), Mixture(experts, chosen, 1, normalised))
    defined, found = trial.run([*routes, blend(trial.input(results), routes.shares)])
    for outputs in found:
        for ours, expected in zip(outputs, defined, strict=True):
            np.testing.assert_allclose(ours, expected, atol=2e-6)
    assert np.allclose(defined[0].sum(axis=1), 1) == (normalised or chosen == experts)
