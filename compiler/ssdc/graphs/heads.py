"""The graphs of Medusa and EAGLE-3 heads. Their input is rows of a table that the loop fills."""

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.graphs.decoder import Decoder, attending, write_logits
from ssdc.heads import Eagle3, Head, Medusa
from ssdc.models.family import Weights

_FEATURES = "target.features"  # of each token in the target's latest pass


def tap_buffers(head: Head) -> dict[int, str]:
    """Where the target writes each layer that a head reads. EAGLE-3 has yet to project them."""
    if isinstance(head, Medusa):
        return dict.fromkeys(head.taps, _FEATURES)
    return {layer: f"target.tap.{layer}" for layer in head.taps}


def write_projection(
    graph: Graph, decoder: Decoder, head: Eagle3, weights: Weights, tapped: int
) -> None:
    """It ends each of the target's steps. `tapped` is the target's hidden size."""
    taps = [
        graph.input(name, FLOAT, ["width", tapped]).cast(decoder.format.dtype)
        for name in tap_buffers(head).values()
    ]
    # A few of the taps' values are huge, so this matrix gets the output head's finer precision.
    features = head.project(decoder.operations(graph, decoder.format.head), weights, taps)
    graph.output(_FEATURES, features.cast(FLOAT), ["width", head.dimensions.hidden])


def write_eagle3(graph: Graph, decoder: Decoder, head: Eagle3, weights: Weights) -> None:
    tokens = graph.input("draft.tokens", INT32, ["width"])
    # No features come before the first token, so the head was trained without it.
    ops = attending(graph, decoder, hide_first=True)
    hidden = head.advance(ops, weights, tokens, _read_features(graph, decoder))
    hidden = hidden.take(graph.input("draft.wanted", INT32, ["rows"]))
    ops = decoder.operations(graph, decoder.format.head)
    logits, states = head.read_out(ops, weights, hidden)
    write_logits(decoder, logits)
    graph.output("draft.states", states, ["rows", head.dimensions.hidden])


def write_medusa(graph: Graph, decoder: Decoder, head: Medusa, weights: Weights) -> None:
    form = decoder.format
    ops, head_ops = (decoder.operations(graph, q) for q in (form.quantiser, form.head))
    logits = head.logits(ops, head_ops, weights, _read_features(graph, decoder))
    graph.output("draft.packed", logits.cast(FLOAT), ["width", head.levels * decoder.outputs])


def _read_features(graph: Graph, decoder: Decoder) -> Tensor:
    shape = (decoder.slots * decoder.caches.capacity, decoder.model.dimensions.hidden)
    table = graph.input("draft.features", FLOAT, shape)
    return table.take(graph.input("draft.follows", INT32, ["width"])).cast(decoder.format.dtype)
