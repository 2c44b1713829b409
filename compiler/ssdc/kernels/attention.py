"""Tree attention for all slots at once, and the moving of accepted rows."""

from collections.abc import Sequence
from functools import partial

from onnx_ir import DataType

from ssdc.graphs.builder import FLOAT, INT32, Tensor, concatenate, where
from ssdc.graphs.functions import call
from ssdc.graphs.tree_pass import Packing, Pass
from ssdc.kernels.products import turned

_PASS_INPUTS = 4  # of each slot, between its caches and its base


def tree_attention(
    qkv: Tensor,
    packing: Packing,
    tables: Sequence[Tensor],
    slots: Sequence[tuple[Sequence[Tensor], Pass]],
    heads: int,
    sliding: int,
    cap: float = 0.0,
    *,
    is_shared: bool = False,
    turn: int = 0,
) -> list[Tensor]:
    """The attended values, and unless they are shared, each slot's updated keys and values.

    Only a member that has a place is written to its cache. With a `turn`, the keys and values are
    int8, and the steps of each follow the two.
    """
    own = [[*cache, p.positions, p.start, p.prefix, p.paths] for cache, p in slots]
    sizes: dict[str, float] = {"heads": heads, "first": slots[0][1].first, "sliding": sliding}
    name = "TreeAttention"
    if cap or is_shared or turn or slots[0][1].base:
        name = "SharedAttention" if is_shared else "LayerAttention"
        sizes |= {"cap": float(cap), "shares": int(is_shared)}
        for inputs, (_, this_pass) in zip(own, slots, strict=True):
            inputs.append(this_pass.base or qkv.graph.constant([0], INT32))
    if turn:
        name, sizes["turn"] = "SharedInt8Attention" if is_shared else "Int8Attention", turn
    define = partial(_define_attention, is_shared)
    return call(name, define, qkv, *packing, *tables, *(x for each in own for x in each), **sizes)


def move_rows(sources: Tensor, destination: Tensor, caches: Sequence[Tensor]) -> list[Tensor]:
    """The caches, with the rows `sources` copied to a run. One that repeats the last is padding."""
    name = "MoveInt8Rows" if caches[0].dtype == DataType.INT8 else "MoveRows"
    return call(name, _define_move, sources, destination, *caches)


def _define_attention(
    is_shared: bool,
    qkv: Tensor,
    members: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *own: Tensor,
    heads: Tensor,
    first: Tensor,
    sliding: Tensor,
    cap: Tensor | None = None,
    shares: Tensor | None = None,  # which tells the kernel what `is_shared` does
    turn: Tensor | None = None,
) -> list[Tensor]:
    graph, span, heads = qkv.graph, members.size(1), heads.reshape(1)
    kv_heads, capacity, size = (own[0].size(axis) for axis in (1, 2, 3))
    placed = (members * 0).reshape(-1).apply("ScatterElements", places, places * 0 + 1)
    placed = placed.reshape(-1, span) > 0
    rows = capacity.count().cast(INT32).unsqueeze(0)
    rows = where(rows >= first.cast(INT32), rows, capacity.cast(INT32))  # which no prefix reaches

    updated: list[Tensor] = []
    results, buffers = [], 4 if turn else 2
    each = buffers + _PASS_INPUTS + bool(cap)
    for slot, index in enumerate(range(0, len(own), each)):
        cache = own[index : index + buffers]
        positions, start, prefix, paths, *base = own[index + buffers : index + each]
        x = qkv.take(members.take(graph.constant(slot))).reshape(1, span, -1, size)
        x, rotating = x.transpose(0, 2, 1, 3), heads + kv_heads
        rotated = _rotated(x.slice(0, rotating, axis=1), cos.take(positions), sin.take(positions))
        if not is_shared:
            is_real = placed.take(graph.constant(slot))
            new = [rotated.slice(heads, rotating, axis=1), x.slice(rotating, x.size(1), axis=1)]
            new = _rounded(new, turn) if turn else new
            cache = tuple(_written(*pair, start, is_real) for pair in zip(cache, new, strict=True))
            updated += cache
        keys, values = _restored(cache, turn) if turn else cache

        queries = rotated.slice(0, heads, axis=1).reshape(1, kv_heads, -1, span, size)
        scores = queries.apply("MatMul", keys.transpose(0, 1, 3, 2).unsqueeze(2))
        scores = scores / size.cast(FLOAT).apply("Sqrt")
        if cap:
            scores = where(cap > 0.0, (scores / cap).apply("Tanh") * cap, scores)
        this_pass = Pass(positions, start, prefix, paths, rows, None, 0, *base)
        weights = where(this_pass.mask(sliding.reshape(1)), scores, -1e30).apply("Softmax")
        attended = weights.apply("MatMul", values.unsqueeze(2)).reshape(-1, span, size)
        results.append(attended.transpose(1, 0, 2).reshape(span, -1))
    return [concatenate(results, axis=0).take(places), *updated]


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = cos.size(1)
    low, high, rest = x.slice(0, pairs), x.slice(pairs, pairs * 2), x.slice(pairs * 2, x.size(3))
    return concatenate([low * cos - high * sin, high * cos + low * sin, rest])


def _turned_heads(x: Tensor, turn: Tensor) -> Tensor:
    return turned(x.reshape(-1, x.size(3)), turn).reshape(*map(x.size, range(4)))


def _rounded(pair: Sequence[Tensor], turn: Tensor) -> list[Tensor]:
    """Keys and values to the levels of each, and then the steps of each."""
    levels, steps = [], []
    for x in (_turned_heads(x, turn) for x in pair):
        step = (x.apply("Abs").reduce("Max").apply("Max", 1e-30) / 127).cast(DataType.BFLOAT16)
        levels.append((x / step.cast(FLOAT)).apply("Round").cast(DataType.INT8))
        steps.append(step)
    return [*levels, *steps]


def _restored(cache: Sequence[Tensor], turn: Tensor) -> list[Tensor]:
    return [
        _turned_heads(levels.cast(FLOAT) * step.cast(FLOAT), turn) / turn.cast(FLOAT)
        for levels, step in zip(cache[:2], cache[2:], strict=True)
    ]


def _define_move(sources: Tensor, destination: Tensor, *caches: Tensor) -> list[Tensor]:
    before = concatenate([sources.graph.constant([-1], INT32), sources.slice(0, -1)])
    is_real = sources.equals(before).apply("Not")
    return [_written(x, x.take(sources, axis=2), destination, is_real) for x in caches]


def _written(cache: Tensor, new: Tensor, start: Tensor, is_real: Tensor) -> Tensor:
    """The cache, with those of the `new` rows that are real in the run that begins at `start`."""
    rows = new.size(2).count().cast(INT32) + start
    # ONNX Runtime has no `Where` for the types of an int8 cache.
    old = cache.take(rows, axis=2).cast(FLOAT)
    new = where(is_real.unsqueeze(1), new.cast(FLOAT), old).cast(cache.dtype)
    shape = concatenate([new.size(axis) for axis in range(4)])
    return cache.apply("ScatterElements", rows.unsqueeze(1).apply("Expand", shape), new, axis=2)
