"""The `target` and `draft` graphs. One graph serves prompt chunks, single tokens and trees."""

from dataclasses import dataclass

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.graphs.caches import Caches
from ssdc.lowering.standard import Pass, StandardLowering
from ssdc.models.family import Family, Weights
from ssdc.progress import Progress


@dataclass(frozen=True)
class Decoder:
    model: Family
    weights: Weights
    caches: Caches
    lowering: type[StandardLowering]
    outputs: int  # tokens that the head scores


def write_decoder(graph: Graph, decoder: Decoder, depth: int, progress: Progress) -> None:
    model, weights, role = decoder.model, decoder.weights, decoder.caches.role
    tokens = graph.input(f"{role}.tokens", INT32, ["width"])
    this_pass = Pass(
        positions=graph.input(f"{role}.positions", INT32, ["width"]),
        start=graph.input(f"{role}.start", INT32, [1]),
        mask=_tree_mask(graph, decoder.caches, depth),
    )
    wanted = graph.input(f"{role}.wanted", INT32, ["rows"])

    ops = decoder.lowering(graph, decoder.caches, this_pass)
    hidden = model.embed(ops, weights, tokens)
    for layer in progress.track(range(model.dimensions.layers), f"Exporting the {role}"):
        hidden = model.layer(ops, weights, layer, hidden)
    logits = model.head(ops, weights, hidden.take(wanted), decoder.outputs)
    graph.output(f"{role}.logits", logits.cast(FLOAT), ["rows", decoder.outputs])


def _tree_mask(graph: Graph, caches: Caches, depth: int) -> Tensor:
    """[width, capacity]: a token sees the first `prefix` cache rows, and the rows of its path."""
    prefix = graph.input(f"{caches.role}.prefix", INT32, ["width", 1])
    # The token's own row, its parent's, and so on up; the last is repeated to fill the row.
    paths = graph.input(f"{caches.role}.paths", INT32, ["width", depth + 1])
    rows = graph.constant([np.arange(caches.capacity)], INT32)
    return (rows < prefix).cast(INT32).put(paths, (paths >= 0).cast(INT32)) > 0
