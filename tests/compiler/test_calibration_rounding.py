"""Rounding with feedback, beside the method as its paper states it."""

import numpy as np
import pytest
import torch

from ssdc.calibration import needs, rounding
from ssdc.calibration.choice import MOST_BITS, choose_finer
from ssdc.calibration.forms import form_of
from ssdc.calibration.statistics import Statistics
from ssdc.checkpoint.weights import Weight
from ssdc.lowering.rotated_int8 import turn
from ssdc.platforms import PLATFORMS

FORMS = {name: form_of(PLATFORMS[name].formats["int4"]) for name in ("cpu", "cuda", "tensorrt")}
INPUTS = 256


def matrix_of(rows, name="down_proj", experts=0):
    shape = rows, INPUTS
    return Weight(f"model.layers.0.{name}.weight", shape, np.dtype("f"), experts=experts)


def inputs_of(count):
    """Correlated, and a few are far larger than the rest."""
    mixing = torch.randn(INPUTS, INPUTS) * torch.logspace(0, -1.5, INPUTS)[:, None]
    return torch.randn(count, INPUTS) @ mixing * torch.randn(INPUTS).exp()


def statistics_of(weight, *inputs):
    found = Statistics((weight,), torch.device("cpu"))
    for expert, x in enumerate(inputs):
        found.add(x, torch.ones(len(x), weight.shape[0]), expert)
    return found


def values_of(rounded, form):
    values = (rounded.levels * rounded.scales.repeat_interleave(form.block, 1)).numpy()
    return torch.tensor(turn(values, form.turn or 1)) * rounded.gains


def test_it_chooses_the_levels_that_gptq_does():
    torch.manual_seed(0)
    x, matrix, form = inputs_of(2000), torch.randn(8, INPUTS), FORMS["tensorrt"]
    rounded = rounding.round_matrix(matrix, statistics_of(matrix_of(8), x), form)

    moments = (x.T @ x)[None]
    rounding._regularise(moments, torch.tensor([len(x)]))
    order = moments[0].diagonal().argsort(descending=True)
    inverse = torch.linalg.cholesky(moments[0][order][:, order].double().inverse(), upper=True)
    left, steps = matrix[:, order].double(), rounded.scales.repeat_interleave(64, 1)[:, order]
    for n in range(INPUTS):
        levels = (left[:, n] / steps[:, n]).round().clamp(-8, 7)
        assert rounded.levels[:, order[n]].tolist() == levels.tolist()
        left -= ((left[:, n] - levels * steps[:, n]) / inverse[n, n]).outer(inverse[n])


@pytest.mark.parametrize("platform", FORMS)
@pytest.mark.parametrize("widest", [INPUTS, INPUTS // 2])
def test_it_loses_less_than_plain_rounding_on_other_inputs(monkeypatch, platform, widest):
    monkeypatch.setattr(needs, "_WIDEST", widest)
    monkeypatch.setattr(rounding, "_VALUES", 10 * INPUTS)
    torch.manual_seed(0)
    (seen, unseen), matrix = inputs_of(8000).chunk(2), torch.randn(32, INPUTS)
    form = FORMS[platform]
    rounded = rounding.round_matrix(matrix, statistics_of(matrix_of(32), seen), form)
    steps = matrix.view(32, -1, form.block).abs().amax(2).repeat_interleave(form.block, 1) / 7.5
    plain = (matrix / steps).round().clamp(-8, 7) * steps
    ours, theirs = (
        (unseen @ (w - matrix).T).square().sum() for w in (values_of(rounded, form), plain)
    )
    assert ours < theirs / 3
    assert form.turn or (rounded.scales > 0).all()
    assert 0.7 < rounded.errors.sum() * unseen.square().sum() / ours < 2


@pytest.mark.parametrize("platform", FORMS)
def test_zeros_and_an_expert_that_no_token_chose_are_rounded(platform):
    torch.manual_seed(0)
    x, matrix, form = inputs_of(500), torch.randn(3 * 8, INPUTS), FORMS[platform]
    x[:, :70], matrix[0], matrix[:, 100] = 0, 0, 0
    found = statistics_of(matrix_of(3 * 8, experts=3), x, x[:1])
    values = values_of(rounding.round_matrix(matrix, found, form), form)
    assert values[0].abs().max() < 1e-5
    for rounded, exact in zip(values.chunk(3), matrix.chunk(3), strict=True):
        assert (x @ (rounded - exact).T).norm() < 0.2 * (x @ exact.T).norm()


@pytest.mark.parametrize("platform", FORMS)
def test_those_that_lose_most_for_their_size_stay_in_int8(platform):
    form = FORMS[platform]
    weights = {str(n): matrix_of(64 * (1 + n % 3)) for n in range(60)}
    finer = choose_finer({n: int(n) * w.shape[0] for n, w in weights.items()}, weights, form)
    assert {"57", "58", "59"} <= finer
    bits = [form.finer_bits if name in finer else form.bits for name in weights]
    mean = np.average(bits, weights=[weight.shape[0] for weight in weights.values()])
    assert MOST_BITS - 0.04 < mean <= MOST_BITS
