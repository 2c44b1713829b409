"""What a format does to a checkpoint that is already quantised, in words."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ssdc.checkpoint.scheme import Scheme
from ssdc.checkpoint.weights import Weight
from ssdc.lowering.experts import as_multiplied
from ssdc.lowering.format import Format
from ssdc.quantisation.quantisers import Quantiser

_SAMPLED_ROWS = 64  # of each matrix


@dataclass(frozen=True)
class Conversion:
    kept: int  # matrices in the layers whose levels and scales are the checkpoint's own
    expanded: int  # those that become floating point
    rounded: int  # those that are rounded a second time
    error: float  # of the last: the root mean square of the change, over that of the weights
    head_error: float
    text: str


def describe_conversion(
    scheme: Scheme, form: Format, precision: str, weights: Mapping[str, Weight], head: Weight
) -> Conversion:
    matrices = [w for w in weights.values() if w.grid and ".layers." in w.name]
    if form.quantiser:  # on a GPU
        matrices = [*map(as_multiplied, matrices)]
    others = [weight for weight in matrices if not form.keeps(weight)]
    rounded = others if form.prequantised else []  # a format without it is floating point
    error = _error(form, rounded, form.quantiser)
    rounds_head = form.prequantised and not form.keeps(head)
    head_error = _error(form, [head] if rounds_head else [], form.head)
    kept, expanded = len(matrices) - len(others), len(others) - len(rounded)

    parts = []
    if kept:
        inputs = ", and their inputs are rounded to the same format" * form.rounds_inputs
        parts.append(f"{kept} matrices keep their calibrated values{inputs}")
    if expanded:
        parts.append(f"{expanded} matrices keep their values, expanded to {precision}")
    if rounded:
        grid = rounded[0].grid
        assert grid
        groups = "" if grid.run == rounded[0].shape[1] else f" in groups of {grid.run}"
        groups = " in groups that differ by expert" if grid.run == 1 else groups
        parts.append(
            f"{precision} on this platform cannot hold {grid.precision}{groups}, so {len(rounded)} "
            f"matrices are rounded again, which changes them by {error:.1%}. A floating-point "
            "precision would keep their values"
        )
    if spared := sum(weight.spared for weight in weights.values()):
        parts.append(f"{spared} matrices that it left unquantised stay so")
    if head_error:
        parts.append(f"The output head is rounded to 8 bits, which changes it by {head_error:.1%}")
    used = ["activations"] * (form.rounds_inputs and kept > 0)
    if unused := [name for name in scheme.others if name not in used]:
        parts.append(f"Its scales for {' and '.join(unused)} are not used")
    text = f"quantised by {scheme.method}: {'. '.join(parts)}"
    return Conversion(kept, expanded, len(rounded), error, head_error, text)


def _error(form: Format, weights: Iterable[Weight], quantiser: Quantiser | None) -> float:
    change = size = 0.0
    for weight in weights:
        sample = replace(weight, shape=(min(weight.shape[0], _SAMPLED_ROWS), weight.shape[1]))
        exact = np.concatenate(list(sample.blocks()))
        if quantiser:
            restored = np.concatenate(list(quantiser.restored(sample, form.dtype)))
        else:
            restored = form.lowering.restored(sample)
        change += float(np.square(restored - exact).sum())
        size += float(np.square(exact).sum())
    return math.sqrt(change / size) if size else 0.0
