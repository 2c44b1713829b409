"""How one role of a bundle is laid out, and the inputs and outputs that every pass has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.tree_pass import Packing, Pass
from ssdc.lowering.caches import Caches, Near
from ssdc.lowering.experts import CHOSEN
from ssdc.lowering.format import Format
from ssdc.lowering.states import States
from ssdc.models.family import Dimensions, Mixture, Operations
from ssdc.platforms import PRIMITIVES, Platform
from ssdc_runtime import names

_ROW_MULTIPLE = 16  # of a cache, since fused attention kernels work in such tiles
_REWIND = 32  # tokens that a near cache can always go back by, as a chat's next turn may need


@dataclass(frozen=True)
class Layout:
    role: str
    dimensions: Dimensions
    platform: Platform
    precision: str
    placements: Sequence[str]  # one for each device; the last has the logits
    engine_size: float  # the most bytes of weights in one graph
    outputs: int  # tokens that the head scores
    context: int
    chunk: int
    slots: int
    tree: TreeLimits
    taps: Mapping[int, str]  # of the target: what its drafter asks for
    experts: str | None = None  # those that a mixture's narrow pass reads, on a GPU
    mixture: Mixture | None = None
    attention: str | None = None  # its form, on a GPU
    cache: str | None = None  # its type, unless that is the activations'
    slides: bool = False  # whether layers with a sliding window may have near caches
    block: int = 0  # the tokens of a block drafter's block
    target: "Layout | None" = None  # while a drafter's graphs are written

    @property
    def format(self) -> Format:
        form = self.platform.format(self.precision)
        return form.picking if form.picking and self.experts == CHOSEN else form

    @property
    def capacity(self) -> int:
        return self._with_scratch(self.context)

    @property
    def widest(self) -> int:
        """The most tokens that one slot has in a pass."""
        return max(self.chunk, self.tree.rows(self.role), self.block_span)

    @property
    def block_span(self) -> int:
        """A block shares its pass with the tokens that the last round settled."""
        return self.block and self.block + self.tree.depth + 1

    @property
    def near(self) -> Near | None:
        """None unless they halve a cache, since a request cannot go far back in them."""
        size = self.dimensions
        windows = {n: window for n in size.cached if (window := size.attention(n).sliding)}
        if not self.slides or not windows or size.recurrent:
            return None
        sliding = max(windows.values())
        limit = sliding + _REWIND + max(self.widest, self.tree.depth + 1)
        near = Near((*windows,), self._with_scratch(limit), limit, sliding + _REWIND, sliding + 1)
        return near if 2 * near.capacity <= self.capacity else None

    @property
    def caches(self) -> list[Caches]:
        """Of each slot."""
        form, span = self.format, "width" if self.slots == 1 else "span"
        later = [names.LATER_SLOT.format(self.role, slot) for slot in range(1, self.slots)]
        lowering, near = form.lowering, self.near
        kind = lowering.row_layout if self.attention == PRIMITIVES else lowering.cache_layout
        kind = (self.cache and self.platform.int8_caches) or kind
        return [
            kind(scope, self.dimensions, form.dtype, self.capacity, span, near)
            for scope in (self.role, *later)
        ]

    @property
    def states(self) -> list[States]:
        """Of each slot, if there are recurrent layers. A draft's tree grows over several passes."""
        size, is_draft = (
            next(iter(self.dimensions.recurrent.values()), None),
            self.role == names.DRAFT,
        )
        rows = self.widest + self.tree.scratch(self.role) * is_draft
        rows, goes_on = rows + -rows % _ROW_MULTIPLE, is_draft or not self.platform.gpu
        return [States(c.scope, size, rows, c.span, goes_on) for c in self.caches] if size else []

    def operations(self, graph: Graph, *, head: bool = False) -> Operations:
        """For all but attention. With `head`, matrices get the output head's finer precision."""
        form = self.format
        quantiser = form.head if head else form.quantiser
        return form.lowering(graph, self.caches[0], quantiser, form.prequantised)

    def attending(
        self, graph: Graph, *, hide_first: bool = False, lent: bool = False
    ) -> Operations:
        """With `hide_first`, no other token sees a sequence's first.

        With `lent`, the caches are the target's, and a token sees only its settled rows.
        """
        form, read = self.format, self.caches
        if lent:
            assert self.target
            read = [replace(caches, dimensions=self.dimensions) for caches in self.target.caches]
        slots = [form.lowering(graph, c, form.quantiser, form.prequantised, lent) for c in read]
        for slot, own in zip(slots, self.caches, strict=True):
            this_pass = self._read_pass(graph, own, hide_first)
            slot.this_pass = this_pass.settled() if lent else this_pass
            if near := slot.caches.near:
                slot.near_pass = slot.this_pass.near(slot.caches.read_base(graph), near.capacity)
        for slot, states in zip(slots, self.states, strict=False):
            slot.states = states
        if self.slots > 1:
            members = graph.input(names.MEMBERS.format(self.role), INT32, [self.slots, "span"])
            places = graph.input(names.PLACES.format(self.role), INT32, ["width"])
            slots[0].later_slots, slots[0].packing = slots[1:], Packing(members, places)
        slots[0].picks_experts = self.experts == CHOSEN
        return slots[0]

    def read_tokens(self, graph: Graph) -> Tensor:
        return graph.input(names.TOKENS.format(self.role), INT32, ["width"])

    def wanted_rows(self, hidden: Tensor) -> Tensor:
        return hidden.take(hidden.graph.input(names.WANTED.format(self.role), INT32, ["rows"]))

    def write_logits(self, logits: Tensor) -> None:
        name = names.LOGITS if self.slots == 1 else names.PACKED  # the loop takes each slot's rows
        logits.graph.output(name.format(self.role), logits.cast(FLOAT), ("rows", self.outputs))

    def _with_scratch(self, settled: int) -> int:
        """Past a round's nodes, a pass may still write its padding, or an idle slot's part."""
        rows = settled + self.tree.scratch(self.role) + self.widest
        return rows + -rows % _ROW_MULTIPLE

    def _read_pass(self, graph: Graph, caches: Caches, hide_first: bool) -> Pass:
        """A token sees the first `prefix` cache rows, and the rows of its path."""
        scope, span = caches.scope, caches.span
        prefix = graph.input(names.PREFIX.format(scope), INT32, [span, 1])
        paths = graph.input(names.PATHS.format(scope), INT32, [span, self.tree.depth + 1])
        numbers = np.arange(caches.capacity)
        numbers[0] = caches.capacity if hide_first else 0  # which no prefix reaches
        rows, window = graph.constant([numbers], INT32), None
        if self.platform.window:
            # A size taken from a value would rule out CUDA graphs, so this input's shape carries
            # it. Nothing writes to it. It is added only because TensorRT warns of an unused input.
            zeros = graph.input(f"{scope}.window", INT32, ["window"])
            window = zeros.size()
            rows = rows.slice(0, window) + zeros
        positions = graph.input(names.POSITIONS.format(scope), INT32, [span])
        start = graph.input(names.START.format(scope), INT32, [1])
        return Pass(positions, start, prefix, paths, rows, window, first=int(hide_first))
