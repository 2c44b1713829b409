"""The static shapes that a bundle's steps run at. The runtime pads up to the nearest one."""

from ssdc.decoder.layout import Layout
from ssdc.lowering.experts import CHOSEN, narrowest_fused
from ssdc_runtime import names

Sizes = dict[str, int]

# Beside wider profiles, one for a single token nearly doubles the size of an fp16 engine.
_NARROWEST_ENGINE = 2
_ADAPTIVE_WIDTHS = (8, 16)  # between the narrowest and the widest, for the policy to weigh
_ENGINE_SPAN = 8  # likewise, where the number of busy slots multiplies the shapes
_MIXTURE_WIDTH = 4  # one more, where each token of a narrow pass reads its own experts
_BUSY_SLOTS = (1, 4, 16)
_CPU_SPANS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
_SLACK = 128  # rows past the context that count towards a further window


def tree_rows(layout: Layout) -> list[int]:
    """How many of a slot's nodes a model scores in a pass: a tree, a frontier, or SSD's guesses."""
    tree, most = layout.tree, layout.tree.rows(layout.role)
    if not layout.platform.gpu:
        return _cpu_widths(most)
    if layout.role == names.DRAFT:
        between = [max(tree.frontier, tree.chain + 1)]
    else:
        between = [width for width in _ADAPTIVE_WIDTHS if tree.adaptive and width < most]
    least = _NARROWEST_ENGINE
    if layout.mixture and layout.experts == CHOSEN:
        between += [min(_MIXTURE_WIDTH, most)] * tree.adaptive
        if layout.format.quantiser:
            fused = narrowest_fused(layout.mixture, halves=layout.precision == "int8")
            least = max(least, min(fused, most))
    return sorted({max(least, rows) for rows in (1, *between, most)})


def decoder_shapes(layout: Layout) -> list[Sizes]:
    """Trees want logits for every token, and prompt chunks for their last token only."""
    rows = tree_rows(layout)
    return _with_chunks({(w, w, span) for w, span in _tree_passes(layout)}, rows[0], layout)


def block_shapes(layout: Layout, levels: int) -> list[Sizes]:
    """For a pass in which each slot has a few settled tokens and a block, which scores `levels`."""
    most, slots = layout.block_span, layout.slots
    if layout.platform.gpu:
        spans, counts = [most], {min(busy, slots) for busy in (*_BUSY_SLOTS, slots)}
    else:
        spans = [*(layout.block + n for n in _CPU_SPANS if layout.block + n < most), most]
        counts = {*_cpu_widths(slots)}
    least = tree_rows(layout)[0]
    triples = {(n * span, max(least, n * levels), span) for n in counts for span in spans}
    return _with_chunks(triples, least, layout)


def _with_chunks(triples: set[tuple[int, int, int]], rows: int, layout: Layout) -> list[Sizes]:
    """Each triple is a width, its rows and its span."""
    chunks = [layout.chunk] if layout.platform.gpu else _cpu_widths(layout.chunk)
    triples = triples | {(width, rows, width) for width in chunks}
    shapes = [
        {"width": width, "rows": count} | ({"span": span} if layout.slots > 1 else {})
        for width, count, span in sorted(triples)
    ]
    return _with_windows(shapes, layout) if layout.platform.window else shapes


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


def _with_windows(shapes: list[Sizes], layout: Layout) -> list[Sizes]:
    """Every shape can read the whole cache, and those that gain most can also read less of it.

    Each pair is a profile to build and a context to keep, so their number is held to what windows
    that grow fourfold would give all shapes. The narrowest passes run most, and get windows that
    double. Prompt chunks come next, since their scores are the largest.
    """
    fine, window = [], layout.platform.window
    while window and 2 * window <= layout.context + _SLACK:
        fine.append(window)
        window *= 2
    narrow, coarse = 1 if layout.role == names.DRAFT else 2, fine[::2]  # the narrow get them all
    others = sorted(shapes[narrow:], key=lambda shape: shape["width"] == shape["rows"])
    wishes = [(shape, layout.capacity) for shape in shapes]
    wishes += [(shape, window) for shape in shapes[:narrow] for window in fine]
    wishes += [(shape, w) for windows in (coarse, fine[1::2]) for shape in others for w in windows]
    wishes += [(shape, window // 2) for shape in shapes[:narrow] for window in fine[:1]]
    # An adaptive tree's widths leave out 32, to make room.
    widths = len(shapes) + (
        layout.role != names.DRAFT and layout.tree.adaptive and layout.slots == 1
    )
    granted = [shape | {"window": window} for shape, window in wishes[: widths * (1 + len(coarse))]]
    return sorted(granted, key=lambda shape: [*shape.values()])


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
