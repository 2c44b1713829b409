"""Attention from matrix products and a softmax, which every TensorRT builds and gets right.

A pass reads a window of the cache as it was, and its own keys and values beside it. TensorRT reads
a window in place only if it is a whole input, and is not sliced or cast before its product.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, Tensor, concatenate, where
from ssdc.graphs.tree_pass import Pass
from ssdc.lowering.caches import RowCaches


class Seen(NamedTuple):
    """A layer's keys and values, each as [rows, heads, size]."""

    old: Sequence[Tensor]  # as the cache stores them
    new: Sequence[Tensor]  # the pass's own, or none if the windows have all that is visible


def prepare(
    caches: RowCaches,
    layer: int,
    qkv: Tensor,
    this_pass: Pass,
    rotation: Sequence[Tensor],
    pairs: int,
) -> tuple[Tensor, Seen | None]:
    """The rotated queries, and if the layer has keys and values, those, written to its cache."""
    size, is_shared = caches.dimensions, caches.dimensions.attention(layer).shares is not None
    heads, kv_heads, head_dim = size.heads, 0 if is_shared else size.kv_heads, size.head_dim
    qkv = qkv.reshape(-1, heads + 2 * kv_heads, head_dim)
    cos, sin = (table.take(this_pass.positions).unsqueeze(1).cast(FLOAT) for table in rotation)

    def rotated(start: int, stop: int) -> Tensor:
        parts = [pairs, pairs, head_dim - 2 * pairs]
        return _rotate(qkv.slice(start, stop, axis=1).cast(FLOAT), cos, sin, parts)

    query = rotated(0, heads)
    if is_shared:
        return query, None
    key = rotated(heads, heads + kv_heads)
    new = key.cast(qkv.dtype), qkv.slice(heads + kv_heads, heads + 2 * kv_heads, axis=1)
    old = caches.read_windows(qkv.graph, layer)
    caches.write(layer, new, this_pass.start)
    return query, Seen(old, new)


def attend(
    caches: RowCaches, query: Tensor, seen: Seen, start: Tensor, visible: Tensor, cap: float
) -> Tensor:
    """`visible` is the mask, repeated for the heads that share a key: [group * width, window]."""
    size, dtype, graph, width = caches.dimensions, caches.dtype, query.graph, query.size()
    old, new = seen

    # The heads that share a key are folded into the rows: [kv_heads, group * width, head_dim].
    query = query.transpose(1, 0, 2).reshape(size.kv_heads, -1, size.head_dim)
    # Scaled so, a query's product with a key is no larger than the key, and cannot overflow.
    length = query.apply("Abs").reduce("Sum") + 1e-20
    query, scale = (query / length).cast(dtype), length * size.head_dim**-0.5

    def scaled(products: Tensor) -> Tensor:
        scores: Tensor = products.cast(FLOAT) * scale
        return (scores * (1 / cap)).apply("Tanh") * cap if cap else scores

    products = caches.score(query, old)
    if new:
        # Each of the pass's own scores takes the column of its cache row. That keeps the softmax
        # one kernel, where joining the two parts would send every score through memory in fp32.
        with_new = query.apply("MatMul", new[0].transpose(1, 2, 0)).cast(products.dtype)
        numbers = graph.constant(np.arange(caches.capacity), INT32)
        columns, own = numbers.slice(0, old[0].size()), numbers.slice(0, width)
        is_old = columns < start
        # ONNX Runtime would compute `width - 1` on the CPU, and upload it in every layer.
        as_own = (columns - start).apply("Max", 0).apply("Min", own.reduce("Max"))
        products = where(is_old, products, with_new.take(as_own, axis=2))
    scores = where(visible, scaled(products), -1e30)
    best = scores.reduce("Max")
    weights = (scores - best).apply("Exp")
    total = weights.reduce("Sum")
    shares = where(is_old, weights / total, 0.0) if new else weights / total
    attended = caches.mix(shares, old)
    if new:
        shares = (scaled(with_new) - best).apply("Exp") / total
        rows = own + start
        if caches.span == "span":  # among several slots, an idle one's may lie past the window
            rows = rows.apply("Min", columns.slice(-1, caches.capacity))
        shares = where(visible.take(rows, axis=1), shares, 0.0).cast(dtype)
        # TensorRT-RTX 1.7 crashes if this product sums fewer than 5 terms, so it gets 8 zeros.
        shares = shares.apply("Pad", graph.constant([0, 0, 0, 0, 0, 8]))
        values = new[1].transpose(1, 0, 2).apply("Pad", graph.constant([0, 0, 0, 0, 8, 0]))
        attended = attended + shares.apply("MatMul", values)
    attended = attended.reshape(size.heads, -1, size.head_dim)
    return attended.transpose(1, 0, 2).reshape(-1, size.heads * size.head_dim)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, parts: list[int]) -> Tensor:
    """[width, heads, head_dim]. The features of the first two parts pair up, and a third stays."""
    first, second, *rest = x.split([size for size in parts if size])
    return concatenate([first * cos - second * sin, second * cos + first * sin, *rest])
