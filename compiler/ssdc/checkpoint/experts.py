"""Banks: the same matrix of all of a layer's experts, [experts, outputs, inputs].

A checkpoint stores a bank as one tensor, or as a tensor or two for each expert.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.layouts import Grid, Layout

_BANK = re.compile(r"(.*\.experts)\.(gate_up|down)_proj\.weight")


def is_bank(name: str) -> bool:
    return bool(_BANK.fullmatch(name))


def bank_members(name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The tensors of a bank that is stored by expert, in the order of its rows."""
    if not (found := _BANK.fullmatch(name)):
        return {}
    kinds, (experts, outputs, inputs) = found[2].split("_"), shape
    return {
        f"{found[1]}.{expert}.{kind}_proj.weight": (outputs // len(kinds), inputs)
        for expert in range(experts)
        for kind in kinds
    }


class Joined:
    """Matrices of one shape, read as one: stacked, or with `axis` 1 side by side."""

    def __init__(self, parts: Sequence[Any], shape: tuple[int, ...], axis: int) -> None:
        self.parts, self.part_shape, self._axis = parts, shape, axis

    def floats(self, start: int, stop: int) -> NDArray[np.float32]:
        return np.concatenate([p.floats(*rows) for p, rows in self._cut(start, stop)], self._axis)

    def _cut(self, start: int, stop: int) -> list[tuple[Any, tuple[int, int]]]:
        if self._axis:
            return [(part, (start, stop)) for part in self.parts]
        rows = self.part_shape[0]
        return [
            (self.parts[index], (max(start - index * rows, 0), min(stop - index * rows, rows)))
            for index in range(start // rows, -(-stop // rows))
        ]


class _JoinedLayout(Joined, Layout):
    """Of parts whose inputs are grouped alike, so that their levels can be kept."""

    def _open(self) -> None:
        first, count = self.parts[0], len(self.parts) if self._axis else 1
        for part in self.parts:  # a large model has tens of thousands
            part.groups = first.groups
        offsets = (first.groups.max() + 1) * np.arange(count, dtype=np.int32)
        self.precision, self.groups = first.precision, (offsets[:, None] + first.groups).ravel()
        grids = [part.grid for part in self.parts]
        self.grid = replace(
            first.grid,
            symmetric=all(grid.symmetric for grid in grids),
            rounds_inputs=all(grid.rounds_inputs for grid in grids),
            # The experts read one input, and this scale clips it for none of them.
            input_scale=max(grid.input_scale or 0 for grid in grids) or None,
            outer=tuple(grid.outer[0] for grid in grids) if all(g.outer for g in grids) else (),
        )

    def _levels(self, start: int, stop: int) -> NDArray[Any]:
        return np.concatenate([p._levels(*rows) for p, rows in self._cut(start, stop)], self._axis)

    def _scales_and_zeros(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        pairs = [part._scales_and_zeros(*rows) for part, rows in self._cut(start, stop)]
        scales, zeros = (np.concatenate(x, self._axis) for x in zip(*pairs, strict=True))
        return scales, zeros


def join(parts: Sequence[Any], shape: tuple[int, ...], axis: int) -> tuple[Joined, Grid | None]:
    """Each part is a `Stored` or a `Layout` of that shape."""
    layouts = [part for part in parts if isinstance(part, Layout)]
    if not layouts:
        return Joined(parts, shape, axis), None
    first = layouts[0]
    if len(layouts) < len(parts) or any(
        part.grid.order or part.precision != first.precision or (part.groups != first.groups).any()
        for part in layouts
    ):  # no two inputs are sure to share a scale, so no format keeps the levels
        return Joined(parts, shape, axis), Grid(first.precision, 1, symmetric=False)
    joined = _JoinedLayout(parts, shape, axis)
    joined._open()
    return joined, joined.grid
