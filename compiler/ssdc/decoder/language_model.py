"""A whole model of some family. Its graphs serve prompt chunks, single tokens and trees alike."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

from ssdc.checkpoint.adapter import AdaptedSource, warn_of_unused_adapter
from ssdc.checkpoint.files import PackedSource
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.weights import open_weights
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Network, Stage
from ssdc.decoder.probe import SAVED_ROWS, Probe
from ssdc.errors import BuildError
from ssdc.graphs.builder import Graph, Tensor
from ssdc.lowering.conversion import Conversion, describe_conversion
from ssdc.lowering.format import Format
from ssdc.models import read_model
from ssdc.models.family import Family, Layer, Operations, Weights
from ssdc.progress import Progress

_HIDDEN = "{}.hidden.{}"  # what a role's group of that number hands to the next
_SIDE = "{}.side"  # and what the first hands to all


class LanguageModel(Network):
    def __init__(self, source: Source, context: int | None = None) -> None:
        self.source, self.family = source, read_model(source, context)
        self.dimensions, self.variant = self.family.dimensions, self.family.variant
        self.mixture = self.family.mixture
        self.can_fuse, size = self.family.can_fuse, self.dimensions
        self.is_divisible = len(size.cached) + len(size.recurrent) == size.layers  # none is shared

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.family.tensor_shapes()

    def open_weights(self, target: Weights) -> Weights:
        source = self.source
        if not isinstance(source, AdaptedSource):
            warn_of_unused_adapter(source)
            return open_weights(source, self.tensor_shapes(), self.family.optional_shapes())
        base = read_model(source.base)
        weights = open_weights(source.base, base.tensor_shapes(), base.optional_shapes())
        return source.lora.merge(weights, self.tensor_shapes())

    def conversion(self, layout: Layout, weights: Weights) -> Conversion | None:
        base = self.source.base if isinstance(self.source, AdaptedSource) else self.source
        kinds = base.quantised_types() if isinstance(base, PackedSource) else []
        if kinds and layout.format.prequantised:  # which only floating-point formats lack
            warnings.warn(
                f"{base.name} is quantised already ({', '.join(kinds)}), and {layout.precision} "
                "rounds it a second time; a floating-point precision would keep its values",
                stacklevel=1,
            )
        if not (scheme := read_scheme(self.source)):
            return None
        head = self.family.head_weight(weights)
        return describe_conversion(scheme, layout.format, layout.precision, weights, head)

    def stages(self, layout: Layout, progress: Progress) -> list[Stage]:
        """The first group of layers also has the embedding, and the last the head."""
        role, family, groups = layout.role, self.family, list(_cut(self.family, layout))
        shape = ("width", self.dimensions.hidden)

        def write(index: int, graph: Graph, layout: Layout, weights: Weights) -> None:
            ops, (_, layers) = layout.operations(graph), groups[index]

            def offer(layer: int, hidden: Tensor) -> None:
                if layer in layout.taps:
                    graph.output(layout.taps[layer], family.tap(ops, weights, layer, hidden), shape)

            tokens, dtype, side = self.own_ids(layout.read_tokens(graph)), layout.format.dtype, None
            if index == 0:
                hidden = family.embed(ops, weights, tokens)
            else:
                hidden = graph.input(_HIDDEN.format(role, index - 1), dtype, shape)
            if family.side and index == 0:
                side = family.embed_side(ops, weights, hidden)
                graph.output(_SIDE.format(role), side.apply("Identity"), ("width", family.side))
            elif family.side:
                side = graph.input(_SIDE.format(role), dtype, ("width", family.side))
            if layers:
                ops, shown = layout.attending(graph), Progress() if graph.is_sketch else progress
                for layer in shown.track(layers, f"Exporting the {graph.name}"):
                    offer(layer, hidden)
                    hidden = self._layer(Layer(ops, weights, layer), hidden, tokens, side)
            if index + 1 < len(groups):
                graph.output(_HIDDEN.format(role, index), hidden, shape)
                return
            offer(self.dimensions.layers, hidden)
            head_ops, hidden = layout.operations(graph, head=True), layout.wanted_rows(hidden)
            layout.write_logits(self.logits(head_ops, weights, hidden, layout))

        return [
            Stage(f"{role}.{index}" if groups[1:] else role, partial(write, index), role, *group)
            for index, group in enumerate(groups)
        ]

    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        family, ops, weights = self.family, probe.ops, probe.weights
        tokens = self.own_ids(self.opened(probe.tokens))
        hidden, layers = family.embed(ops, weights, tokens), self.dimensions.layers
        side = family.embed_side(ops, weights, hidden) if family.side else None
        for layer in probe.progress.track(range(layers), f"Probing the {layout.role}"):
            if layer in layout.taps:
                probe.taps.append(family.tap(ops, weights, layer, hidden))
            hidden = self._layer(Layer(ops, weights, layer), hidden, tokens, side)
        if layers in layout.taps:
            probe.taps.append(family.tap(ops, weights, layers, hidden))
        hidden = hidden.slice(-probe.tokens.size(), hidden.size(), axis=0)  # without the opening
        last = hidden.slice(-SAVED_ROWS, hidden.size(), axis=0)
        return self.logits(probe.head_ops, weights, last, layout)

    def opened(self, tokens: Tensor) -> Tensor:
        """A whole text, with whatever the runtime puts before it."""
        return tokens

    def own_ids(self, tokens: Tensor) -> Tensor:
        """The rows of its embedding for the ids that a pass is given."""
        return tokens

    def logits(self, ops: Operations, weights: Weights, hidden: Tensor, layout: Layout) -> Tensor:
        return self.family.head(ops, weights, hidden, layout.outputs)

    def _layer(self, layer: Layer, hidden: Tensor, tokens: Tensor, side: Tensor | None) -> Tensor:
        hidden = self.family.layer(layer.ops, layer.weights, layer.index, hidden)
        return self.family.add_side(layer, hidden, tokens, side) if side else hidden


def _cut(model: Family, layout: Layout) -> Iterator[tuple[str, range]]:
    """Each group's placement and layers. Devices get equal shares, which are cut into engines."""
    layers, devices = model.dimensions.layers, len(layout.placements)
    if devices > layers:
        raise BuildError(f"{layout.role}.devices names {devices} devices, for only {layers} layers")
    sizes, start = _part_sizes(model, layout.format), 0
    for index, placement in enumerate(layout.placements):
        stop = _share_end(sizes, start, devices - index)
        while start < stop:
            end = start + 1  # a part that is too large for an engine is a group by itself
            while end < stop and sum(sizes[start : end + 1]) <= layout.engine_size:
                end += 1
            yield placement, range(max(start - 1, 0), min(end - 1, layers))
            start = end


def _part_sizes(model: Family, form: Format) -> list[float]:
    """Rough bytes of the embedding, each layer, and the head."""
    size = model.dimensions
    table = (size.vocabulary, size.hidden)
    layer = sum(math.prod(shape) for shape in model.tensor_shapes().values() if shape != table)
    looked_up = size.vocabulary * model.side  # the layers' own embeddings, which are not rounded
    layer_type, head_type = (q.storage if q else form.dtype for q in (form.quantiser, form.head))
    return [
        math.prod(table) * form.dtype.itemsize,
        *[
            ((layer - looked_up) * layer_type.itemsize + looked_up * form.dtype.itemsize)
            / size.layers
        ]
        * size.layers,
        math.prod(table) * head_type.itemsize,
    ]


def _share_end(sizes: Sequence[float], start: int, devices: int) -> int:
    """Where the first of `devices` equal shares of sizes[start:] ends."""
    if devices == 1:
        return len(sizes)
    share = sum(sizes[start:]) / devices
    ends = range(start + 1, len(sizes) - devices + 2)
    return min(ends, key=lambda end: abs(sum(sizes[start:end]) - share))
