"""The static shapes that a bundle's steps run at. The runtime pads up to the nearest one."""

from ssdc.bundle.blueprint import Blueprint

Sizes = dict[str, int]

# Beside wider profiles, one for a single token nearly doubles the size of an fp16 engine.
_NARROWEST_ENGINE = 2
_ADAPTIVE_WIDTHS = (8, 16, 32)  # between the narrowest and the widest, for the policy to weigh
_EVERY_WIDTH_UP_TO = 16
_WINDOW_GROWTH = 4  # each window multiplies the shapes, and so an engine's build time


def tree_rows(blueprint: Blueprint, role: str) -> list[int]:
    """How many nodes a model scores in one pass: the target a tree, the draft one level of it."""
    most = blueprint.tree.nodes + 1 if role == "target" else blueprint.tree.frontier
    if not blueprint.platform.gpu:
        return _cpu_widths(most)
    between = [width for width in _ADAPTIVE_WIDTHS if blueprint.tree.adaptive and width < most]
    return sorted({_NARROWEST_ENGINE, *between, max(most, _NARROWEST_ENGINE)})


def decoder_shapes(blueprint: Blueprint, role: str) -> list[Sizes]:
    """Trees want logits for every token, and prompt chunks for their last token only."""
    rows = tree_rows(blueprint, role)
    chunks = [blueprint.chunk] if blueprint.platform.gpu else _cpu_widths(blueprint.chunk)
    pairs = {(count, count) for count in rows} | {(width, rows[0]) for width in chunks}
    shapes = [{"width": width, "rows": count} for width, count in sorted(pairs)]
    if not blueprint.platform.window:
        return shapes
    windows = _windows(blueprint.platform.window, blueprint.models[role].decoder.caches.capacity)
    return [shape | {"window": window} for shape in shapes for window in windows]


def _windows(window: int, capacity: int) -> list[int]:
    windows = []
    while 2 * window <= capacity:
        windows.append(window)
        window *= _WINDOW_GROWTH
    return [*windows, capacity]


def _cpu_widths(most: int) -> list[int]:
    """On a CPU a shape costs nothing to build and padding costs time, so there are many."""
    return [
        width
        for width in range(1, most + 1)
        if width <= _EVERY_WIDTH_UP_TO or width % 8 == 0 or width == most
    ]
