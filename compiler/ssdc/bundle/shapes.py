"""The static shapes that a bundle's steps run at. The runtime pads up to the nearest one."""

from ssdc.bundle.blueprint import Blueprint

Sizes = dict[str, int]

# Beside wider profiles, one for a single token nearly doubles the size of an fp16 engine.
_NARROWEST_ENGINE = 2
_EVERY_WIDTH_UP_TO = 16


def tree_rows(blueprint: Blueprint, role: str) -> list[int]:
    """How many nodes a model scores in one pass: the target a tree, the draft one level of it."""
    most = blueprint.tree.nodes + 1 if role == "target" else blueprint.tree.frontier
    if blueprint.platform.engines:
        return sorted({_NARROWEST_ENGINE, max(most, _NARROWEST_ENGINE)})
    return _cpu_widths(most)


def decoder_shapes(blueprint: Blueprint, role: str) -> list[Sizes]:
    """Trees want logits for every token, and prompt chunks for their last token only."""
    rows = tree_rows(blueprint, role)
    chunks = [blueprint.chunk] if blueprint.platform.engines else _cpu_widths(blueprint.chunk)
    shapes = {(count, count) for count in rows} | {(width, rows[0]) for width in chunks}
    return [{"width": width, "rows": count} for width, count in sorted(shapes)]


def _cpu_widths(most: int) -> list[int]:
    """On a CPU a shape costs nothing to build and padding costs time, so there are many."""
    return [
        width
        for width in range(1, most + 1)
        if width <= _EVERY_WIDTH_UP_TO or width % 8 == 0 or width == most
    ]
