"""Gated DeltaNet for a tree of tokens, from primitives in fp32. Yang and others, arXiv 2412.06464.

Each value head has a state, a matrix that maps a key to a value. A token multiplies the state by
its decay, and adds its key times its update, which pulls the key's value towards the token's own.
No token of a pass changes the state. It leaves a row in a table, and a later pass folds in the rows
of the tokens that were accepted. docs/bundle.md defines the inputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, concatenate, where
from ssdc.graphs.tree_pass import Lineage
from ssdc.models.family import DeltaWeights, Recurrence


class Remembered(NamedTuple):
    state: Tensor  # [key heads, value heads of each, key size, value size]
    tail: Tensor  # [history, channels], the inputs of the last tokens in the state
    table: Tensor  # [rows, row], of the tokens after those


def stored_weights(graph: Graph, size: Recurrence, weights: DeltaWeights) -> list[Tensor]:
    """The filters as [taps, channels], and each value head's factor of its log decay, and bias."""

    def filters() -> Iterator[NDArray[np.float32]]:
        yield np.concatenate([*weights.filters.blocks()])[:, 0].T

    def rates() -> Iterator[NDArray[np.float32]]:
        yield from (-np.exp(block) for block in weights.log_rates.blocks())
        yield from weights.biases.blocks()

    return [
        graph.weight(weights.filters.name, FLOAT, (size.history + 1, size.channels), filters()),
        graph.weight(weights.log_rates.name, FLOAT, (2, size.value_heads), rates()),
    ]


def advance(size: Recurrence, widest: int, lineage: Lineage, *operands: Tensor) -> list[Tensor]:
    """The results for up to `widest` tokens, the folded state and tail, and the tokens' rows."""
    x, gates, filters, rates, *remembered = operands
    old, span, heads = Remembered(*remembered), x.size(), size.value_heads

    def by_head(rows: Tensor, width: int, *, shared: bool = False) -> Tensor:
        """[tokens, ...] to [key heads, value heads of each, tokens, width]."""
        group = 1 if shared else heads // size.key_heads
        return rows.reshape(-1, size.key_heads, group, width).transpose(1, 2, 0, 3)

    def flat(tensor: Tensor, width: int) -> Tensor:
        return tensor.transpose(2, 0, 1, 3).reshape(-1, width)

    inputs, keys, updates, decays, sums = old.table.split(size.row)
    old_keys = by_head(keys, size.key_size, shared=True)
    old_updates, old_sums = by_head(updates, size.value_size), _swapped(by_head(sums, 1))

    # The sums of the log decays fall along a path, so the least is that of its last token.
    folded = lineage.folded.cast(FLOAT)
    total = (old_sums * folded).reduce("Min")
    faded = old_updates * _swapped(_decay(total, old_sums, folded))
    state = old.state * total.apply("Exp") + _swapped(old_keys).apply("MatMul", faded)
    tail = _recall(lineage.tail, old.tail, inputs)

    earlier = _recall(lineage.history, concatenate([tail, x], axis=0), inputs)
    taps = concatenate([earlier, x.unsqueeze(1)], axis=1)
    mixed = (taps * filters).reduce("Sum", axis=1).reshape(-1, size.channels)
    *pair, value = (mixed * mixed.apply("Sigmoid")).split([size.keys, size.keys, size.values])
    query, key = (_unit(by_head(part, size.key_size, shared=True)) for part in pair)
    rate, step = gates.split([heads, heads])
    rate = by_head(rate.apply("Sigmoid"), 1)
    decay = rates.slice(0, 1, axis=0) * _softplus(step + rates.slice(1, 2, axis=0))

    ancestors = lineage.ancestors.cast(FLOAT)
    own_sums = (_swapped(by_head(decay, 1)) * ancestors).reduce("Sum")
    if lineage.older:
        older = lineage.older.cast(FLOAT)
        own_sums = own_sums + (_swapped(by_head(decays, 1)) * older).reduce("Sum")

    # What each key, and below it each query, reads from all that came before the pass.
    both = concatenate([key, query * size.key_size**-0.5], axis=2)
    read = both.apply("MatMul", state) * _twice(own_sums.apply("Exp"))
    if lineage.older:
        shares = both.apply("MatMul", _swapped(old_keys)) * _twice(
            _decay(own_sums, old_sums, older)
        )
        read = read + shares.apply("MatMul", old_updates)
    shares = both.apply("MatMul", _swapped(key))
    shares = shares * _twice(_decay(own_sums, _swapped(own_sums), ancestors))
    (by_key, by_query), (key_shares, query_shares) = (
        (part.slice(0, span, axis=2), part.slice(span, span * 2, axis=2)) for part in (read, shares)
    )

    # An update depends on those of its token's ancestors, which makes a triangular system.
    wanted = (by_head(value, size.value_size) - by_key) * rate
    update = _inverse(key_shares * rate, span, widest).apply("MatMul", wanted)
    results = by_query + query_shares.apply("MatMul", update)
    row = [x, flat(key, size.keys), flat(update, size.values), decay, flat(own_sums, heads)]
    return [flat(results, size.values), state, tail, concatenate(row)]


def _inverse(lower: Tensor, span: Tensor, widest: int) -> Tensor:
    """Of the identity plus what is below the diagonal, from blocks that double in size.

    A series of powers would take as many products, and cancel badly where keys are alike.
    """
    numbers = lower.graph.constant(np.arange(widest), INT32).slice(0, span)

    def blocks(size: int) -> tuple[Tensor, Tensor]:
        return (numbers / size).unsqueeze(1), numbers / size

    def corners(size: int) -> Tensor:
        """What joins each even block of that size to the next."""
        rows, columns = blocks(size)
        return where((rows > columns) & Tensor.equals(*blocks(2 * size)), lower, 0.0)

    inverse = Tensor.equals(*blocks(1)).cast(FLOAT) - corners(1)
    for level in range(1, (widest - 1).bit_length()):
        inverse = inverse - inverse.apply("MatMul", corners(1 << level)).apply("MatMul", inverse)
    return inverse


def _decay(later: Tensor, earlier: Tensor, on_path: Tensor) -> Tensor:
    """Between two tokens, given their sums. Off a path the difference could overflow."""
    return (later - earlier).apply("Min", 0.0).apply("Exp") * on_path


def _recall(indices: Tensor, recent: Tensor, table: Tensor) -> Tensor:
    """Rows of `recent`, or for an index below 0 the table's row ~index."""
    tabled = table.take((-indices - 1).apply("Max", 0))
    return where(indices.unsqueeze(-1) < 0, tabled, recent.take(indices.apply("Max", 0)))


def _softplus(x: Tensor) -> Tensor:
    return x.apply("Relu") + (-x.apply("Abs")).apply("Softplus")


def _unit(x: Tensor) -> Tensor:
    return x / ((x * x).reduce("Sum") + 1e-6).apply("Sqrt")


def _swapped(x: Tensor) -> Tensor:
    return x.transpose(0, 1, 3, 2)


def _twice(x: Tensor) -> Tensor:
    return concatenate([x, x], axis=2)
