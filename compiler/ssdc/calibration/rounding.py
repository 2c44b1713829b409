"""Rounding inputs' weights in turn, so that later ones make up for the errors of earlier ones.

This is GPTQ, in the form that needs one factorisation and no inverse. With the inputs' moments
as U D U', where U is upper triangular with a unit diagonal, a column is rounded after U has added
the earlier columns' errors to it. The error in the outputs is then each column's own, times D.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from onnx_ir import DataType

from ssdc.calibration.forms import Form
from ssdc.calibration.statistics import Statistics
from ssdc.lowering.rotated_int8 import hadamard
from ssdc.quantisation.quantisers import FP16_MAX, LEAST_SCALE

_LOWEST, _HIGHEST = -8, 7
_CLIPS = (0.96, 1.0, 1.04, 1.08, 1.13, 1.19, 1.26, 1.35)  # divide the scale that clips nothing
_SHRINKAGE = 0.1
_DAMPING = 0.005
_COLUMNS = 64  # whose errors reach the later ones in one product
_VALUES = 1 << 24  # that are rounded together
_IN_CACHE = 1 << 17
_SCALE_TYPES = {DataType.FLOAT16: torch.float16, DataType.BFLOAT16: torch.bfloat16}


class Rounded(NamedTuple):
    levels: torch.Tensor  # [rows, inputs], int8
    scales: torch.Tensor  # [rows, blocks]
    gains: torch.Tensor  # [inputs]
    errors: torch.Tensor  # [rows]: each output's mean squared error, for inputs of length 1


def round_matrix(matrix: torch.Tensor, statistics: Statistics, form: Form) -> Rounded:
    moments = statistics.take_moments()
    if not moments.sum().isfinite():
        raise ArithmeticError("its inputs or gradients are not finite; check the model's weights")
    parts, size = moments.shape[:2]
    _regularise(moments, statistics.tokens)
    by_expert = statistics.by_expert  # [parts, rows, size] in either case
    split = (
        matrix.view(parts, -1, size) if by_expert else matrix.view(-1, parts, size).movedim(1, 0)
    )
    gains = _gains(split, moments, by_expert) if form.turn else moments.new_ones(parts, size)
    for part, own in zip(moments, gains, strict=True) if form.turn else ():
        part.copy_(_turn(_turn(part * own * own[:, None], form).T, form))
    order, costs = _factorise(moments)

    def pieces() -> Iterator[tuple[torch.Tensor, ...]]:
        for rows in split.split(max(1, _VALUES // (parts * size)), 1):
            values = _turn(rows / gains[:, None], form) if form.turn else rows
            scales = _search_scales(values, costs.gather(1, order.argsort(1)), form)
            levels, errors = _feed_back(values, scales, moments, order, costs)
            yield levels, scales, errors

    levels, scales, errors = (torch.cat(each, 1) for each in zip(*pieces(), strict=True))
    if by_expert:
        return Rounded(levels.flatten(0, 1), scales.flatten(0, 1), gains[0], errors.flatten())
    levels, scales = (each.movedim(0, 1).flatten(1) for each in (levels, scales))
    return Rounded(levels, scales, gains.flatten(), errors.sum(0))


def _regularise(moments: torch.Tensor, tokens: torch.Tensor) -> None:
    """The fewer the tokens, the less their correlations are trusted. The trace becomes about 1."""
    diagonal = moments.diagonal(dim1=1, dim2=2)
    is_unused = diagonal.sum(1) == 0  # as an expert that no token chose
    diagonal[is_unused] = diagonal.mean().clamp(min=1e-30) if diagonal.any() else 1
    moments /= diagonal.sum()
    doubt = moments.shape[1] / tokens[:, None]
    typical = diagonal.median(1, keepdim=True).values.maximum(diagonal.mean(1, keepdim=True) / 1e3)
    diagonal += diagonal * (_DAMPING + _SHRINKAGE * doubt) + typical * (_DAMPING + doubt / 100)


def _gains(split: torch.Tensor, moments: torch.Tensor, by_expert: bool) -> torch.Tensor:
    """They give each input the same size in the activations as in the weights."""
    weights = torch.stack([torch.linalg.vector_norm(part, dim=0).square() for part in split])
    inputs = moments.diagonal(dim1=1, dim2=2)
    if by_expert:  # which share their gains
        weights, inputs = (each.mean(0).expand_as(each) for each in (weights, inputs))
    weights = weights.clamp(min=1e-30).maximum(weights.mean() / 100)
    gains = (weights.log() - inputs.log()) / 4
    return (gains - gains.mean()).exp()


def _turn(values: torch.Tensor, form: Form) -> torch.Tensor:
    turn = torch.from_numpy(hadamard(form.turn)).to(values.device)
    return (values.reshape(-1, form.turn) @ turn).view(values.shape)


def _factorise(moments: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The order of the inputs, the largest first, and D. The moments become U' in that order."""
    order = moments.diagonal(dim1=1, dim2=2).argsort(dim=1, descending=True, stable=True)
    costs = []
    for part, backwards in zip(moments, order.flip(1), strict=True):
        upper = torch.linalg.cholesky(part[backwards[:, None], backwards]).flip(0, 1)
        costs.append(upper.diagonal().square())
        part.copy_((upper / upper.diagonal()).T)
    return order, torch.stack(costs)


def _search_scales(values: torch.Tensor, costs: torch.Tensor, form: Form) -> torch.Tensor:
    """[parts, rows, blocks]: those of the scales tried at which plain rounding costs the least."""
    parts, _, size = values.shape
    costs, found = costs.view(parts, 1, -1, form.block), []
    step = _IN_CACHE if values.is_cpu else _VALUES
    for rows in values.split(max(1, step // (parts * size)), 1):
        blocks = rows.reshape(parts, -1, size // form.block, form.block)
        low, high = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
        widest = torch.maximum(high / _HIGHEST, low / _LOWEST)
        if form.turn:  # the largest value goes to the side that has one more level
            flipped = torch.maximum(low / -_HIGHEST, high / -_LOWEST)
            widest = torch.where(flipped < widest, -flipped, widest)
        clips = torch.tensor(_CLIPS, device=values.device).view(-1, 1, 1, 1, 1)
        tried = _storable(widest / clips, form)
        misses = [(blocks / scales) for scales in tried]
        losses = [
            torch.linalg.vecdot(miss.sub_(miss.round().clamp_(_LOWEST, _HIGHEST)).square_(), costs)
            for miss in misses
        ]
        best = (torch.stack(losses) * tried[..., 0].square()).min(0, keepdim=True).indices
        found.append(tried[..., 0].gather(0, best)[0])
    return torch.cat(found, 1)


def _storable(scales: torch.Tensor, form: Form) -> torch.Tensor:
    if form.scales == DataType.FLOAT16 and scales.max() * -_LOWEST > FP16_MAX:
        raise OverflowError("it overflows fp16; use bf16")
    sizes = scales.abs().clamp(min=LEAST_SCALE).to(_SCALE_TYPES[form.scales]).float()
    return torch.where(scales < 0, -sizes, sizes)


def _feed_back(
    values: torch.Tensor,
    scales: torch.Tensor,
    factors: torch.Tensor,
    order: torch.Tensor,
    costs: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The levels, and each row's error. Inside, all is [parts, columns in `order`, rows]."""
    parts, rows, size = values.shape
    own = torch.arange(parts, device=values.device)[:, None]
    errors = values.mT.contiguous()[own, order]  # a column holds its weights until it is rounded
    steps = scales.mT.contiguous()[own, order // (size // scales.shape[2])]
    levels, totals = torch.empty_like(errors, dtype=torch.int8), errors.new_zeros(parts, 1, rows)
    for start in range(0, size, _COLUMNS):
        band = slice(start, start + _COLUMNS)
        wanted = torch.baddbmm(errors[:, band], factors[:, band, :start], errors[:, :start])
        columns = (each.split(1, 1) for each in (wanted, errors[:, band], steps[:, band]))
        chosen = []
        for n, (target, error, step) in enumerate(zip(*columns, strict=True)):
            done = slice(start, start + n)
            target.baddbmm_(factors[:, start + n, None, done], errors[:, done])
            chosen.append((target / step).round_().clamp_(_LOWEST, _HIGHEST))
            error.addcmul_(chosen[-1], step, value=-1)
        levels[:, band] = found = torch.cat(chosen, 1)
        totals.baddbmm_(costs[:, None, band], (wanted - found * steps[:, band]).square_())
    return levels[own, order.argsort(1)].mT, totals[:, 0]
