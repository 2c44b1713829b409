"""The `target` and `draft` graphs. They serve prompt chunks, single tokens and trees alike."""

from dataclasses import dataclass

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, Graph
from ssdc.graphs.caches import Caches
from ssdc.lowering.format import Format
from ssdc.lowering.tree_pass import Pass
from ssdc.models.family import Family, Weights
from ssdc.progress import Progress


@dataclass(frozen=True)
class Decoder:
    model: Family
    format: Format
    caches: Caches
    outputs: int  # tokens that the head scores
    depth: int  # of the deepest tree
    windowed: bool  # whether steps have a size `window`


@dataclass(frozen=True)
class Group:
    """The part of a decoder that one graph holds. Group i hands `hidden.i` to the next."""

    index: int
    placement: str
    layers: range
    last: bool  # the first group has the embedding, and the last the head


def write_decoder(
    graph: Graph, decoder: Decoder, group: Group, weights: Weights, progress: Progress
) -> None:
    model, caches, role = decoder.model, decoder.caches, decoder.caches.role
    form = decoder.format
    ops = form.lowering(graph, caches, form.quantiser, form.keeper)
    hidden_shape = ("width", model.dimensions.hidden)
    if group.index == 0:
        hidden = model.embed(ops, weights, graph.input(f"{role}.tokens", INT32, ["width"]))
    else:
        hidden = graph.input(f"{role}.hidden.{group.index - 1}", caches.dtype, hidden_shape)
    if group.layers:
        ops.begin(_read_pass(graph, decoder))
        for layer in progress.track(group.layers, f"Exporting the {graph.name}"):
            hidden = model.layer(ops, weights, layer, hidden)
    if not group.last:
        graph.output(f"{role}.hidden.{group.index}", hidden, hidden_shape)
        return
    wanted = graph.input(f"{role}.wanted", INT32, ["rows"])
    ops = form.lowering(graph, caches, form.head, form.keeper)
    logits = model.head(ops, weights, hidden.take(wanted), decoder.outputs)
    graph.output(f"{role}.logits", logits.cast(FLOAT), ["rows", decoder.outputs])


def _read_pass(graph: Graph, decoder: Decoder) -> Pass:
    """A token sees the first `prefix` cache rows, and the rows of its path."""
    role = decoder.caches.role
    prefix = graph.input(f"{role}.prefix", INT32, ["width", 1])
    paths = graph.input(f"{role}.paths", INT32, ["width", decoder.depth + 1])
    rows, window = graph.constant([np.arange(decoder.caches.capacity)], INT32), None
    if decoder.windowed:
        # A size taken from a value would rule out CUDA graphs, so this input's shape carries it.
        # Nothing writes to it. It is added only because TensorRT warns of an unused input.
        zeros = graph.input(f"{role}.window", INT32, ["window"])
        window = zeros.size()
        rows = rows.slice(0, window) + zeros
    return Pass(
        positions=graph.input(f"{role}.positions", INT32, ["width"]),
        start=graph.input(f"{role}.start", INT32, [1]),
        prefix=prefix,
        paths=paths,
        rows=rows,
        window=window,
    )
