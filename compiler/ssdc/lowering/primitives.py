"""Attention from matrix products and a softmax, which every TensorRT builds and gets right.

A pass reads a window of the cache as it was, and its own keys and values beside it. TensorRT reads
a window in place only if it is a whole input, and is not sliced or cast before its product.
"""

from collections.abc import Sequence

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, Tensor, concatenate, where
from ssdc.graphs.tree_pass import Pass
from ssdc.lowering.caches import RowCaches


def attend(
    caches: RowCaches,
    layer: int,
    qkv: Tensor,
    this_pass: Pass,
    rotation: Sequence[Tensor],
    pairs: int,
    visible: Tensor,
) -> Tensor:
    """`visible` is the mask, repeated for the heads that share a key: [group * width, window]."""
    size = caches.dimensions
    heads, kv_heads, head_dim = size.heads, size.kv_heads, size.head_dim
    qkv = qkv.reshape(-1, heads + 2 * kv_heads, head_dim)
    cos, sin = (table.take(this_pass.positions).unsqueeze(1).cast(FLOAT) for table in rotation)
    query, key = (
        _rotate(
            qkv.slice(*part, axis=1).cast(FLOAT), cos, sin, [pairs, pairs, head_dim - 2 * pairs]
        )
        for part in ((0, heads), (heads, heads + kv_heads))
    )
    new = key.cast(qkv.dtype), qkv.slice(heads + kv_heads, heads + 2 * kv_heads, axis=1)
    old = caches.read_windows(qkv.graph, layer)
    caches.write(layer, new, this_pass.start)

    # The heads that share a key are folded into the rows: [kv_heads, group * width, head_dim].
    query = query.transpose(1, 0, 2).reshape(kv_heads, -1, head_dim)
    # Scaled so, a query's product with a key is no larger than the key, and cannot overflow.
    length = query.apply("Abs").reduce("Sum") + 1e-20
    query, scale = (query / length).cast(qkv.dtype), length * head_dim**-0.5
    with_old, with_new = (query.apply("MatMul", x[0].transpose(1, 2, 0)) for x in (old, new))

    # Each of the pass's own scores takes the column of its cache row. That keeps the softmax one
    # kernel, where joining the two parts would send every score through memory in fp32.
    numbers, start = qkv.graph.constant(np.arange(caches.capacity), INT32), this_pass.start
    columns, own = numbers.slice(0, old[0].size()), numbers.slice(0, qkv.size())
    is_old, own_columns = columns < start, own + start
    # ONNX Runtime would compute `width - 1` on the CPU, and upload it in every layer.
    as_own = (columns - start).apply("Max", 0).apply("Min", own.reduce("Max"))
    scores = where(is_old, with_old, with_new.take(as_own, axis=2)).cast(FLOAT) * scale
    scores = where(visible, scores, -1e30)
    best = scores.reduce("Max")
    weights = (scores - best).apply("Exp")
    total, own_weights = weights.reduce("Sum"), (with_new.cast(FLOAT) * scale - best).apply("Exp")
    old_shares = where(is_old, weights / total, 0.0).cast(qkv.dtype)
    own_shares = where(visible.take(own_columns, axis=1), own_weights / total, 0.0).cast(qkv.dtype)
    from_old = old_shares.apply("MatMul", old[1].transpose(1, 0, 2))
    # TensorRT-RTX 1.7 crashes on this product if it sums fewer than 5 terms, so it gets 8 zeros.
    own_shares = own_shares.apply("Pad", qkv.graph.constant([0, 0, 0, 0, 0, 8]))
    own_values = new[1].transpose(1, 0, 2).apply("Pad", qkv.graph.constant([0, 0, 0, 0, 8, 0]))
    from_new = own_shares.apply("MatMul", own_values)
    attended = (from_old + from_new).reshape(heads, -1, head_dim)
    return attended.transpose(1, 0, 2).reshape(-1, heads * head_dim)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, parts: list[int]) -> Tensor:
    """[width, heads, head_dim]. The features of the first two parts pair up, and a third stays."""
    first, second, *rest = x.split([size for size in parts if size])
    return concatenate([first * cos - second * sin, second * cos + first * sin, *rest])
