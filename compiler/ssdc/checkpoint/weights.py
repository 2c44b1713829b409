"""A model's weights, read a block of rows at a time so that memory stays small."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.calibrated import Calibrated
from ssdc.checkpoint.experts import Joined, bank_members, is_bank, join
from ssdc.checkpoint.files import list_tensors
from ssdc.checkpoint.layouts import Grid, Layout, Levels, open_layout
from ssdc.checkpoint.scheme import Scheme, read_scheme
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import DTYPES, FLOATS, Stored, is_extended, module_of
from ssdc.errors import BuildError, listing

Shapes = Mapping[str, tuple[int, ...]]

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"

_BLOCK_VALUES = 1 << 20
NEVER_USED = re.compile(  # what reads images or sound, an MTP head, and what ssdc computes itself
    r"vision|visual|audio|image_newline|multi_modal_projector|connector|^mtp\."
    r"|rotary_emb|\.[qkv]v?_(scale|zero)|_proj\.[kv]_bias"
)


class Rows(Protocol):
    def floats(self, start: int, stop: int) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class Weight:
    """The leading `shape[0]` rows of one tensor. Nothing is read until it is asked for."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # one that holds its values exactly
    values: Rows | None = None  # None has a shape and no rows, as in a plan
    grid: Grid | None = None  # if the checkpoint has it quantised
    spared: bool = False  # a layer's matrix that a quantised checkpoint left as it was
    shift: float = 0.0  # it reads as (value + shift) * factor
    factor: float = 1.0
    experts: int = 0  # of a bank, whose rows are those of each expert in turn
    first_column: int | None = None  # if it is only some of a table's columns
    calibrated: Calibrated | None = None  # its int4, if calibration chose that
    finer: bool = False  # whether calibration keeps it in int8

    def columns(self, start: int, stop: int) -> "Weight":
        return replace(self, shape=(self.shape[0], stop - start), first_column=start)

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        if self.values is None:
            yield np.empty((0, *self.shape[1:]), np.float32)
        for start, stop in self._spans():
            yield self._read(start, stop)

    def rows(self, indices: Sequence[int]) -> NDArray[np.float32]:
        return np.concatenate([self._read(index, index + 1) for index in indices])

    def levels(self, block: int) -> Iterator[Levels]:
        """Its own levels in the grid's order, with a scale for each `block` of a run."""
        if (self.shift, self.factor) != (0, 1):
            raise BuildError(f"{self.name} is quantised, so a family must scale its output")
        for start, stop in self._spans():
            assert isinstance(self.values, Layout)
            levels, scales, zeros = self.values.read(start, stop)
            if order := self.values.grid.order:
                levels = levels.take(np.frombuffer(order, np.int32), axis=1)
            groups = np.sort(self.values.groups)[::block]
            yield Levels(levels, scales[:, groups], None if zeros is None else zeros[:, groups])

    def side_by_side(self) -> "Weight":
        """A bank with one matrix for each expert, as [outputs, experts * inputs]."""
        shape = self.shape[0] // self.experts, self.shape[1] * self.experts
        values = self.values
        if isinstance(values, Joined):
            values = join(values.parts, values.part_shape, axis=1)[0]
        # No calibration saw its input, which holds every expert's times that expert's share.
        grid = self.grid and replace(self.grid, input_scale=None)
        return replace(self, shape=shape, values=values, grid=grid, experts=0)

    def _spans(self) -> Iterator[tuple[int, int]]:
        shape = self.shape
        if self.first_column is not None and isinstance(self.values, Stored):
            shape = self.values.shape  # since the pages of whole rows are mapped
        rows = 2 * max(1, _BLOCK_VALUES // 2 // math.prod(shape[1:]))  # int4 packs pairs
        for start in range(0, self.shape[0] if self.values else 0, rows):
            yield start, min(start + rows, self.shape[0])

    def _read(self, start: int, stop: int) -> NDArray[np.float32]:
        assert self.values
        if self.first_column is None:
            block = self.values.floats(start, stop)
        elif isinstance(self.values, Stored):
            block = self.values.mapped()[start:stop, self.first_column :][:, : self.shape[1]]
            block = block.astype(np.float32)
        elif not self.grid:
            block = self.values.floats(start, stop)[:, self.first_column :][:, : self.shape[1]]
        else:
            raise BuildError(f"{self.name} is quantised, and ssdc reads that table only in floats")
        if not np.isfinite(block).all():
            place = f" in {self.values.file}" if isinstance(self.values, Stored) else ""
            raise BuildError(f"{self.name}{place} holds NaN or infinite values")
        if (self.shift, self.factor) == (0, 1):
            return block
        return (block + np.float32(self.shift)) * np.float32(self.factor)


class _Ones(Stored):
    def mapped(self) -> NDArray[Any]:
        return np.ones(self.shape, np.float32)


def ones(size: int) -> Weight:
    """The gain of a norm that has none."""
    return Weight("ones", (size,), DTYPES["F32"], _Ones("ones", Path(), (size,), "F32", 0))


def row_blocks(weights: Sequence[Weight]) -> Iterator[NDArray[np.float32]]:
    """The rows of several tensors, as if they were stacked into one."""
    for weight in weights:
        yield from weight.blocks()


def absent_weights(source: Source, shapes: Shapes) -> dict[str, Weight]:
    """What `open_weights` will find, as far as the config tells."""
    config, scheme = source.read_json("config.json"), read_scheme(source)
    named = str(config.get("dtype") or config.get("torch_dtype"))
    dtype = DTYPES[{"float32": "F32", "float16": "F16"}.get(named, "BF16")]

    def weight(name: str, shape: tuple[int, ...]) -> Weight:
        experts = shape[0] if is_bank(name) else 0
        module = module_of(next(iter(bank_members(name, shape)), name))
        shape = (experts * shape[1], shape[2]) if experts else shape
        if not scheme or not _is_layer_matrix(name, shape):
            return Weight(name, shape, dtype, experts=experts)
        if not (own := scheme.of(module)):
            return Weight(name, shape, dtype, spared=True, experts=experts)
        run = math.gcd(own.tiles[0][1], shape[1])
        outer = (1.0,) * (own.precision == "nvfp4" or own.tiles[0] == (0, 0))
        grid = Grid(own.precision, run, own.symmetric, rounds_inputs=bool(own.inputs), outer=outer)
        return Weight(name, shape, dtype, grid=grid, experts=experts)

    return {name: weight(name, shape) for name, shape in shapes.items()}


def stored_bytes(weight: Weight) -> int:
    """About how much of its checkpoint a weight takes."""
    values = math.prod(weight.shape)
    if not weight.grid:
        return values * weight.dtype.itemsize
    scale = 1 if weight.grid.precision == "nvfp4" else 2
    return values * int(weight.grid.precision[-1]) // 8 + scale * values // weight.grid.run


def open_weights(
    source: Source, expected: Shapes, optional: Shapes, among: str = ""
) -> dict[str, Weight]:
    """Fetch a checkpoint's weights, and check that they have the names and shapes expected.

    Only tensors whose names begin with `among` count.
    """
    scheme = read_scheme(source)
    members = [member for bank in expected.items() for member in bank_members(*bank)]
    wanted = {*map(module_of, [*expected, *optional, *members])}
    tensors = list_tensors(source, wanted, by_index=bool(among) and is_extended(source))
    tensors = {name: tensor for name, tensor in tensors.items() if name.startswith(among)}
    if "fc.weight" in tensors and "model.layers.0.input_layernorm.weight" not in tensors:
        raise BuildError(f"{source.name} is an EAGLE head, which can only be a target's draft")
    is_tied = HEAD in optional and HEAD not in expected
    has_only_head = EMBEDDING not in tensors and HEAD in tensors
    if is_tied and has_only_head and tensors[HEAD].stored_as in FLOATS:
        tensors[EMBEDDING] = tensors.pop(HEAD)  # of the two names, AutoAWQ saves the head's
    both = [tensors[name] for name in (EMBEDDING, HEAD) if name in tensors]
    if is_tied and len(both) == 2 and replace(both[0], name=both[1].name) == both[1]:
        del tensors[HEAD]  # a PyTorch file has one tensor under both names
    modules = {*map(module_of, tensors)}
    present = {name: shape for name, shape in optional.items() if module_of(name) in modules}
    weights, problems = {}, []
    for name, shape in {**present, **expected}.items():
        try:
            weights[name] = (_open_bank if is_bank(name) else _open)(name, shape, tensors, scheme)
        except ValueError as error:
            problems.append(str(error))
    if problems:
        raise BuildError(listing(f"the weights of {source.name} do not fit its config:", problems))
    if unused := _unused(tensors, weights, members):
        warnings.warn(
            f"{source.name} holds tensors that its config has no use for, so they are ignored: "
            f"{', '.join(unused[:3])}{f' and {len(unused) - 3} more' if unused[3:] else ''}",
            stacklevel=1,
        )
    return weights


def _open(
    name: str, shape: tuple[int, ...], tensors: Mapping[str, Stored], scheme: Scheme | None
) -> Weight:
    module = module_of(name)
    if scheme and len(shape) == 2 and (layout := open_layout(module, shape, tensors, scheme)):
        return Weight(name, shape, DTYPES["F32"], layout, layout.grid)
    if name not in tensors:
        packed = f"{module}.qweight" in tensors or f"{module}.weight_packed" in tensors
        hint = ", and is there quantised, but the config has no quantization_config"
        raise ValueError(f"{name} is missing{hint if packed and not scheme else ''}")
    if not scheme and tensors[name].stored_as not in FLOATS and f"{name}_scale" in tensors:
        raise ValueError(
            f"{name} is quantised, but there is no quantization_config or hf_quant_config.json"
        )
    stored = tensors[name].expect(FLOATS, shape)
    spared = bool(scheme) and _is_layer_matrix(name, shape)
    return Weight(name, shape, DTYPES[stored.stored_as], stored, spared=spared)


def _open_bank(
    name: str, shape: tuple[int, ...], tensors: Mapping[str, Stored], scheme: Scheme | None
) -> Weight:
    parts: list[Any]
    if name in tensors:
        parts, size = [*map(tensors[name].expect(FLOATS, shape).part, range(shape[0]))], shape[1:]
    else:
        members = [_open(*member, tensors, scheme) for member in bank_members(name, shape).items()]
        parts, size = [member.values for member in members], members[0].shape
    values, grid = join(parts, size, axis=0)
    stacked, spared = (shape[0] * shape[1], shape[2]), bool(scheme) and not grid
    return Weight(name, stacked, DTYPES["F32"], values, grid, spared, experts=shape[0])


def _unused(
    tensors: Mapping[str, Stored], weights: Mapping[str, Weight], members: Sequence[str]
) -> list[str]:
    quantised = {module_of(name) for name, weight in weights.items() if weight.grid}
    quantised |= {*map(module_of, members)}  # or not, and then they have nothing but a weight

    def is_harmless(name: str) -> bool:
        if name.endswith(".bias"):  # AutoGPTQ gives every matrix one, of zeros
            return tensors[name].stored_as in FLOATS and not tensors[name].mapped().any()
        return module_of(name) in quantised

    return [
        name
        for name in sorted(tensors.keys() - weights.keys())
        if not NEVER_USED.search(name) and not is_harmless(name)
    ]


def _is_layer_matrix(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and ".layers." in name
