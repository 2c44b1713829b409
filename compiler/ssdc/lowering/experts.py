"""A mixture of experts from stock operators, in two forms that share their weights.

A wide pass multiplies by every expert, as one large matrix, and drops what was not chosen. A narrow
pass gathers each token's experts, and multiplies and sums element by element. TensorRT-RTX makes
one kernel of that, which reads only the chosen experts, in place; before a matrix product it would
copy them. Each shape of a graph leaves one of the two forms with no tokens, and so with no kernels.
"""

from collections.abc import Callable

import numpy as np

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import FLOAT, INT32, INT64, Tensor, concatenate, where
from ssdc.models.family import Experts, Mixture, Operations, Routes

CHOSEN, ALL = "chosen", "all"  # the experts that a narrow pass reads

# x times a matrix, and a function that adds that matrix to the graph again, as [outputs, inputs].
Multiply = Callable[[Tensor, Weight], tuple[Tensor, Callable[[], Tensor]]]
# x, a matrix and the chosen experts, to x as that product would round it.
Rounding = Callable[[Tensor, Weight, Tensor], Tensor]


def widest_narrow(mixture: Mixture) -> int:
    """The most tokens whose experts, each read for itself, are fewer than all."""
    return (mixture.experts - 1) // mixture.chosen


def narrowest_fused(mixture: Mixture, halves: bool) -> int:
    """TensorRT-RTX 1.7 copies the gathered part of a quantised bank if that is 1/16 of it or less.

    So a narrower pass is padded to this many tokens. Padding chooses the last token's experts.
    """
    return (1 + halves) * mixture.experts // (16 * mixture.chosen) + 1


def experts_read(mixture: Mixture, form: str | None, tokens: int) -> float:
    """In each layer of a pass. For a CPU, which has no form, tokens choose as if by chance."""
    if form:
        return min(tokens * mixture.chosen, mixture.experts) if form == CHOSEN else mixture.experts
    return mixture.experts * (1 - (1 - mixture.chosen / mixture.experts) ** tokens)


def as_multiplied(weight: Weight) -> Weight:
    """With the last matrices of all experts side by side, one product adds their results."""
    is_last = weight.experts and weight.name.endswith("down_proj.weight")
    return weight.side_by_side() if is_last else weight


def by_all(ops: Operations, x: Tensor, routes: Routes, experts: Experts) -> Tensor:
    inner = _weighted(ops, ops.linear(x, [experts.gate_up]), routes, experts)
    return ops.linear(inner, [as_multiplied(experts.down)])


def by_width(
    ops: Operations,
    multiply: Multiply,
    rounded: Rounding,
    x: Tensor,
    routes: Routes,
    experts: Experts,
) -> Tensor:
    mixture, width = experts.mixture, x.size()
    count, size, hidden = mixture.experts, mixture.size, experts.gate_up.shape[1]
    narrow = width * (width < widest_narrow(mixture) + 1).cast(INT64)

    wide, *wide_routes = (part.slice(narrow, width, axis=0) for part in (x, *routes))
    # This changes nothing. But TensorRT-RTX 1.7 joins the matrices that share an input, such as
    # the router's or a shared expert's, and would so keep a second copy of the bank.
    wide = where(wide_routes[1].column(0) >= 0, wide, 0.0)
    both, gate_up = multiply(wide, experts.gate_up)
    inner = _weighted(ops, both, Routes(*wide_routes), experts)
    of_wide, down = multiply(inner, last := as_multiplied(experts.down))

    x, shares, choices = (part.slice(0, narrow, axis=0) for part in (x, *routes))
    # Were this matrix reshaped, that version would again keep a second copy of it.
    rows = choices.unsqueeze(2) * (2 * size) + x.graph.constant(np.arange(2 * size), INT32)
    x = rounded(x, experts.gate_up, choices)
    both = _sum(_times(gate_up().take(rows), x.unsqueeze(1, 2)))
    inner = ops.gate(both, size, experts.activation) * shares.unsqueeze(2)
    inner = rounded(inner, last, choices)
    terms = _times(down().reshape(hidden, count, size).take(choices, axis=1), inner)
    return concatenate([_sum(_sum(terms)).transpose(1, 0).cast(x.dtype), of_wide], axis=0)


def _weighted(ops: Operations, both: Tensor, routes: Routes, experts: Experts) -> Tensor:
    """Every expert's activations times its share, as [tokens, experts * size]."""
    count, size = experts.mixture.experts, experts.mixture.size
    is_chosen = routes.choices.unsqueeze(1).equals(
        both.graph.constant(np.arange(count)[:, None], INT32)
    )
    shares = where(is_chosen, routes.shares.unsqueeze(1), 0.0).reduce("Sum")
    inner = ops.gate(both.reshape(-1, count, 2 * size), size, experts.activation)
    # An expert may overflow on a token that it was never meant for.
    weighted = where(shares.apply("Abs") > 0, inner * shares.cast(inner.dtype), 0.0)
    return weighted.reshape(-1, count * size)


def _times(weights: Tensor, x: Tensor) -> Tensor:
    return weights.cast(FLOAT) * x.cast(FLOAT)


def _sum(terms: Tensor) -> Tensor:
    return terms.apply("ReduceSum", terms.graph.constant([-1]), keepdims=0)
