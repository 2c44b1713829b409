"""The static shapes that a bundle's steps run at. The runtime pads up to the nearest one."""

from ssdc.decoder.layout import Layout
from ssdc_runtime import names

Sizes = dict[str, int]

# Beside wider profiles, one for a single token nearly doubles the size of an fp16 engine.
_NARROWEST_ENGINE = 2
_ADAPTIVE_WIDTHS = (8, 16, 32)  # between the narrowest and the widest, for the policy to weigh
_ENGINE_SPAN = 8  # likewise, where the number of busy slots multiplies the shapes
_BUSY_SLOTS = (1, 4, 16)
_CPU_SPANS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
_WINDOW_GROWTH = 4  # each window multiplies the shapes, and so an engine's build time


def tree_rows(layout: Layout) -> list[int]:
    """How many of a slot's nodes a model scores in a pass: a tree, a frontier, or SSD's guesses."""
    tree, most = layout.tree, layout.tree.rows(layout.role)
    if not layout.platform.gpu:
        return _cpu_widths(most)
    if layout.role == names.DRAFT:
        between = [max(tree.frontier, tree.chain + 1)]
    else:
        between = [width for width in _ADAPTIVE_WIDTHS if tree.adaptive and width < most]
    return sorted({max(_NARROWEST_ENGINE, rows) for rows in (1, *between, most)})


def decoder_shapes(layout: Layout) -> list[Sizes]:
    """Trees want logits for every token, and prompt chunks for their last token only."""
    rows = tree_rows(layout)
    chunks = [layout.chunk] if layout.platform.gpu else _cpu_widths(layout.chunk)
    triples = {(width, rows[0], width) for width in chunks}
    triples |= {(width, width, span) for width, span in _tree_passes(layout)}
    shapes = [
        {"width": width, "rows": count} | ({"span": span} if layout.slots > 1 else {})
        for width, count, span in sorted(triples)
    ]
    if not layout.platform.window:
        return shapes
    windows = _windows(layout.platform.window, layout.capacity)
    return [shape | {"window": window} for shape in shapes for window in windows]


def slot_shapes(layout: Layout) -> list[Sizes]:
    """For a pass that takes one token of each slot."""
    most = max(_NARROWEST_ENGINE, layout.slots)
    return [{"width": width} for width in ([most] if layout.platform.gpu else _cpu_widths(most))]


def _tree_passes(layout: Layout) -> list[tuple[int, int]]:
    """The tokens of all slots together, and the most that any one slot has among them."""
    rows, slots = tree_rows(layout), layout.slots
    if slots == 1:
        return [(count, count) for count in rows]
    if layout.platform.gpu:
        spans = sorted({rows[0], min(_ENGINE_SPAN, rows[-1]), rows[-1]})
        return [(min(busy, slots) * span, span) for span in spans for busy in (*_BUSY_SLOTS, slots)]
    spans = [*(span for span in _CPU_SPANS if span < rows[-1]), rows[-1]]
    widths = _cpu_widths(slots * rows[-1])
    return [
        (width, span)
        for narrower, span in zip([0, *spans], spans, strict=False)
        for width in widths
        if narrower < width <= min(w for w in widths if w >= slots * span)
    ]


def _windows(window: int, capacity: int) -> list[int]:
    windows = []
    while 2 * window <= capacity:
        windows.append(window)
        window *= _WINDOW_GROWTH
    return [*windows, capacity]


def _cpu_widths(most: int) -> list[int]:
    """On a CPU a shape costs nothing to build and padding costs time, so there are many."""
    widths = [
        *range(1, 16),
        *range(16, 32, 2),
        *range(32, 64, 8),
        *range(64, 256, 32),
        *range(256, most, 128),
    ]
    return [*(width for width in widths if width < most), most]
