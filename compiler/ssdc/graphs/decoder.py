"""The `target` and `draft` graphs. They serve prompt chunks, single tokens and trees alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.graphs.caches import Caches
from ssdc.graphs.slots import PackedOperations
from ssdc.lowering.format import Format
from ssdc.lowering.quantisers import Quantiser
from ssdc.lowering.tree_pass import Pass
from ssdc.models.family import Family, Model, Operations, Weights
from ssdc.progress import Progress


@dataclass(frozen=True)
class Decoder:
    model: Model
    format: Format
    caches: Caches  # of the first slot
    outputs: int  # tokens that the head scores
    depth: int  # of the deepest tree
    windowed: bool  # whether steps have a size `window`
    slots: int = 1
    taps: Mapping[int, str] = field(default_factory=dict)  # for heads: a buffer for each `tap`

    @property
    def slot_caches(self) -> list[Caches]:
        if self.slots == 1:
            return [self.caches]
        roles = [self.caches.role, *(f"{self.caches.role}-{n}" for n in range(1, self.slots))]
        return [replace(self.caches, role=role, span="span") for role in roles]

    @property
    def cache_names(self) -> list[str]:
        return [name for caches in self.slot_caches for name in caches.all_names()]

    def operations(self, graph: Graph, quantiser: Quantiser | None) -> Operations:
        """For all but attention, which needs `attending`."""
        return self.format.lowering(graph, self.caches, quantiser, self.format.keeper)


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
    assert isinstance(model, Family)
    form = decoder.format
    ops = decoder.operations(graph, form.quantiser)
    hidden_shape = ("width", model.dimensions.hidden)

    def offer(layer: int, hidden: Tensor) -> None:
        if layer in decoder.taps:
            graph.output(decoder.taps[layer], model.tap(ops, weights, layer, hidden), hidden_shape)

    if group.index == 0:
        hidden = model.embed(ops, weights, graph.input(f"{role}.tokens", INT32, ["width"]))
    else:
        hidden = graph.input(f"{role}.hidden.{group.index - 1}", caches.dtype, hidden_shape)
    if group.layers:
        ops = attending(graph, decoder)
        for layer in progress.track(group.layers, f"Exporting the {graph.name}"):
            offer(layer, hidden)
            hidden = model.layer(ops, weights, layer, hidden)
    if not group.last:
        graph.output(f"{role}.hidden.{group.index}", hidden, hidden_shape)
        return
    offer(model.dimensions.layers, hidden)
    wanted = graph.input(f"{role}.wanted", INT32, ["rows"])
    ops = decoder.operations(graph, form.head)
    logits = model.head(ops, weights, hidden.take(wanted), decoder.outputs)
    write_logits(decoder, logits)


def write_logits(decoder: Decoder, logits: Tensor) -> None:
    name = "logits" if decoder.slots == 1 else "packed"  # the loop takes each slot's rows from it
    shape = ("rows", decoder.outputs)
    logits.graph.output(f"{decoder.caches.role}.{name}", logits.cast(FLOAT), shape)


def attending(graph: Graph, decoder: Decoder, *, hide_first: bool = False) -> Operations:
    """With `hide_first`, no other token sees a sequence's first."""
    form, slots = decoder.format, []
    for caches in decoder.slot_caches:
        slots.append(form.lowering(graph, caches, form.quantiser, form.keeper))
        slots[-1].begin(_read_pass(graph, decoder, caches, hide_first))
    return slots[0] if len(slots) == 1 else PackedOperations(graph, decoder.caches.role, slots)


def _read_pass(graph: Graph, decoder: Decoder, caches: Caches, hide_first: bool) -> Pass:
    """A token sees the first `prefix` cache rows, and the rows of its path."""
    role, span = caches.role, caches.span
    prefix = graph.input(f"{role}.prefix", INT32, [span, 1])
    paths = graph.input(f"{role}.paths", INT32, [span, decoder.depth + 1])
    numbers = np.arange(caches.capacity)
    numbers[0] = caches.capacity if hide_first else 0  # which no prefix reaches
    rows, window = graph.constant([numbers], INT32), None
    if decoder.windowed:
        # A size taken from a value would rule out CUDA graphs, so this input's shape carries it.
        # Nothing writes to it. It is added only because TensorRT warns of an unused input.
        zeros = graph.input(f"{role}.window", INT32, ["window"])
        window = zeros.size()
        rows = rows.slice(0, window) + zeros
    return Pass(
        positions=graph.input(f"{role}.positions", INT32, [span]),
        start=graph.input(f"{role}.start", INT32, [1]),
        prefix=prefix,
        paths=paths,
        rows=rows,
        window=window,
        first=int(hide_first),
    )
