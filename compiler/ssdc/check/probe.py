"""The logits that a bundle saves at export, for `ssdc check` to compare its engines with.

They are computed in fp32 by numpy, from the weights as the graphs hold them, a block of rows at a
time. So they owe nothing to a lowering or a backend, and a model of any size fits in memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import tokenizers
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import FLOAT, Graph, Shape, Tensor
from ssdc.graphs.decoder import Decoder
from ssdc.heads import Head, Medusa
from ssdc.lowering.quantisers import Quantiser
from ssdc.models.family import Family, Operations, Weights
from ssdc.models.rope import Rope
from ssdc.progress import Progress

TEXT = (
    "The lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote down the "
    "weather in a book. One winter a storm cut the island off from the mainland for nineteen days. "
    "When the supply boat came at last, he asked for coffee, two pencils and news of his sister, "
    "who had promised to write before the end of the year and had never broken a promise."
)
_TOKENS = 24
_SAVED_ROWS = 6


def probe_file(role: str) -> str:
    return f"{role}.probe.npz"


def probe_tokens(tokenizer: Path, vocabulary: int, context: int, count: int = _TOKENS) -> list[int]:
    encoded = tokenizers.Tokenizer.from_file(str(tokenizer)).encode(TEXT).ids
    if len(encoded) < _SAVED_ROWS + 1:  # a tokenizer that is not for English
        encoded = range(count)
    return [token % vocabulary for token in encoded][: min(count, context - 1)]


def write_probe(
    folder: Path, decoder: Decoder, weights: Weights, tokens: Sequence[int], progress: Progress
) -> list[str]:
    """That of a head needs the target's, which holds the tapped features, to be in the folder."""
    model, role = decoder.model, decoder.caches.role
    if isinstance(model, Head):
        with np.load(folder / probe_file("target")) as target:
            saved = {"logits": _head_logits(decoder, model, weights, tokens, target["taps"])}
    else:
        assert isinstance(model, Family)
        saved = _run_model(decoder, model, weights, tokens, progress)
    arrays: dict[str, Any] = {"tokens": tokens, **saved}
    np.savez(folder / probe_file(role), **arrays)
    return [probe_file(role)]


def _run_model(
    decoder: Decoder, model: Family, weights: Weights, tokens: Sequence[int], progress: Progress
) -> dict[str, NDArray[Any]]:
    ops, taps = _Arithmetic(decoder, decoder.format.quantiser), []
    hidden = model.embed(ops, weights, _EagerGraph("probe", None).constant(tokens))
    layers = range(model.dimensions.layers)
    for layer in progress.track(layers, f"Probing the {decoder.caches.role}"):
        if layer in decoder.taps:
            taps.append(_values(model.tap(ops, weights, layer, hidden)))
        hidden = model.layer(ops, weights, layer, hidden)
    if len(layers) in decoder.taps:
        taps.append(_values(model.tap(ops, weights, len(layers), hidden)))
    last = _like(hidden, _values(hidden)[-_SAVED_ROWS:])
    logits = model.head(_Arithmetic(decoder, decoder.format.head), weights, last, decoder.outputs)
    return {"logits": _values(logits)} | ({"taps": np.stack(taps)} if taps else {})


def _head_logits(
    decoder: Decoder, head: Head, weights: Weights, tokens: Sequence[int], taps: NDArray[Any]
) -> NDArray[Any]:
    """Its first guess after each of the last tokens, from the features of the token before."""
    graph, form = _EagerGraph("probe", None), decoder.format
    ops, head_ops = _Arithmetic(decoder, form.quantiser), _Arithmetic(decoder, form.head)
    before = [_tensor(graph, tap[:-1], FLOAT) for tap in taps]
    if isinstance(head, Medusa):
        logits = head.logits(ops, head_ops, weights, before[0])
    else:
        features = head.project(head_ops, weights, before)
        hidden = head.advance(ops, weights, graph.constant(tokens[1:]), features)
        logits, _ = head.read_out(head_ops, weights, hidden)
    return _values(logits)[-_SAVED_ROWS:, : decoder.outputs]


class _EagerGraph(Graph):
    """Computes each operator as it is added, which serves what a family writes by itself."""

    def weight(
        self, name: str, dtype: DataType, shape: Shape, blocks: Iterable[NDArray[Any]]
    ) -> Tensor:
        return _tensor(self, np.concatenate(list(blocks)), dtype)

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[DataType],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        from onnx import helper, reference  # slow to import

        feeds = {f"in{i}": _values(tensor) for i, tensor in enumerate(inputs) if tensor}
        names = [f"in{i}" if tensor else "" for i, tensor in enumerate(inputs)]
        node = helper.make_node(op, names, [f"out{i}" for i in range(len(dtypes))], **attributes)
        with np.errstate(over="ignore", invalid="ignore"):  # in the branch that Sigmoid discards
            results = reference.ReferenceEvaluator(node, opsets={"": self.opset}).run(None, feeds)
        return [
            _tensor(self, np.asarray(x), dtype) for x, dtype in zip(results, dtypes, strict=True)
        ]


class _Arithmetic(Operations):
    """For one sequence that starts at position 0."""

    def __init__(self, decoder: Decoder, quantiser: Quantiser | None) -> None:
        self._size, self._dtype = decoder.model.dimensions, decoder.format.dtype
        self._quantiser, self._format = quantiser, decoder.format

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return _like(tokens, table.rows(_values(tokens).tolist()))

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        columns = np.ascontiguousarray(_values(x).T)
        products = [rows @ columns for weight in weights for rows in self._as_held(weight)]
        return _like(x, np.concatenate(products).T + (_whole(*biases) if biases else 0))

    def _as_held(self, weight: Weight) -> Iterator[NDArray[np.float32]]:
        if self._quantiser and not weight.spared and not self._format.keeps(weight):
            return self._quantiser.restored(weight, self._dtype)
        return weight.blocks()

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        values = _values(x)
        size = np.sqrt(np.square(values).mean(-1, keepdims=True) + epsilon)
        return _like(x, values / size * _whole(gain))

    def attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        size, count = self._size, len(_values(qkv))
        heads = _values(qkv).reshape(count, -1, size.head_dim).swapaxes(0, 1)
        query, key, value = np.split(heads, [size.heads, size.heads + size.kv_heads])
        query, key = _rotated(query, rope), _rotated(key, rope)
        key, value = (x.repeat(size.heads // size.kv_heads, axis=0) for x in (key, value))
        scores = query @ key.swapaxes(1, 2) * size.head_dim**-0.5
        seen = np.tri(count, dtype=bool) & ~np.tri(
            count, k=-min(sliding or count, count), dtype=bool
        )
        scores = np.where(seen, scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares / shares.sum(-1, keepdims=True) @ value
        return _like(qkv, attended.swapaxes(0, 1).reshape(count, -1))


def _rotated(x: NDArray[Any], rope: Rope) -> NDArray[Any]:
    (cos, sin), pairs = rope.tables(x.shape[1]), len(rope.frequencies)
    first, second, rest = np.split(x, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def _whole(*vectors: Weight) -> NDArray[np.float32]:
    return np.concatenate([block for vector in vectors for block in vector.blocks()])


def _values(tensor: Tensor) -> NDArray[Any]:
    assert tensor.value.const_value is not None
    return tensor.value.const_value.numpy()


def _tensor(graph: Graph, values: NDArray[Any], dtype: DataType) -> Tensor:
    return Tensor(graph, ir.Value(const_value=ir.Tensor(values.astype(dtype.numpy()))), dtype)


def _like(tensor: Tensor, values: NDArray[Any]) -> Tensor:
    return _tensor(tensor.graph, values, FLOAT)
