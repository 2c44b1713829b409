"""How each method of quantisation lays a matrix out. All mean (level - zero) * scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.scheme import NVFP4_BLOCK, STATIC, Scheme
from ssdc.checkpoint.tensors import FLOATS, Stored

_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # where each of eight outputs lies in its word
_BITS = (4, 8)
_FLOATING = ("fp8", "nvfp4")


class Levels(NamedTuple):
    """Some rows of a quantised matrix."""

    levels: NDArray[Any]  # [rows, inputs], int8, fp8 or fp4
    scales: NDArray[Any]  # [rows, groups]
    zeros: NDArray[np.int8] | None = None  # [rows, groups]


@dataclass(frozen=True)
class Grid:
    """The values that a quantised matrix can take, which decides who can keep them."""

    precision: str  # int4, int8, fp8 or nvfp4
    run: int  # inputs in `order` share a scale in runs of a multiple of this
    symmetric: bool  # whether every zero is 0
    order: bytes | None = None  # the inputs sorted by group, as int32, unless they are already
    rounds_inputs: bool = False  # whether its publisher meant them to be in `precision` too
    input_scale: float | None = None  # calibrated for that; without one, each token has its own
    # A factor of all the scales of each stored tensor, where there is one. A bank has many tensors.
    outer: tuple[float, ...] = field(default=(), compare=False)


class Layout(ABC):
    """One matrix. Raises ValueError if its tensors do not fit one another."""

    precision: str
    groups: NDArray[np.int32]  # of each input
    _outer: tuple[float, ...] = ()

    def __init__(
        self, module: str, shape: tuple[int, ...], tensors: Mapping[str, Stored], scheme: Scheme
    ) -> None:
        self._module, self._tensors, self._scheme = module, tensors, scheme
        self._outputs, self._inputs = shape
        self._open()

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _levels(self, start: int, stop: int) -> NDArray[Any]: ...

    @abstractmethod
    def _scales_and_zeros(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]: ...

    @cached_property
    def grid(self) -> Grid:
        scales, zeros = self._scales_and_zeros(0, self._outputs)
        if not np.isfinite(scales).all():
            raise ValueError(f"the scales of {self._module} hold NaN or infinite values")
        order = np.argsort(self.groups, kind="stable").astype(np.int32)
        own = self._scheme.of(self._module) or self._scheme
        inputs = own.inputs if self.precision in _FLOATING else None
        return Grid(
            precision=self.precision,
            run=math.gcd(*np.bincount(self.groups).tolist()),
            symmetric=self.precision in _FLOATING or not (zeros.any() or (scales < 0).any()),
            order=order.tobytes() if (np.diff(self.groups) < 0).any() else None,
            rounds_inputs=bool(inputs),
            input_scale=self._input_scale() if inputs == STATIC else None,
            outer=self._outer,
        )

    def read(self, start: int, stop: int) -> Levels:
        """With no scale negative."""
        levels, (scales, zeros) = self._levels(start, stop), self._scales_and_zeros(start, stop)
        if (flipped := scales < 0).any():  # as AutoRound writes; TensorRT refuses them
            opposite = -levels if self.precision in _FLOATING else ~levels  # ~n is -1 - n
            levels = np.where(flipped.take(self.groups, axis=1), opposite, levels)
            zeros = np.where(flipped, ~zeros, zeros)
        return Levels(levels, np.abs(scales), None if self.grid.symmetric else zeros)

    def floats(self, start: int, stop: int) -> NDArray[np.float32]:
        levels, scales, zeros = self.read(start, stop)
        values = levels.astype(np.float32)
        if zeros is not None:
            values -= zeros.take(self.groups, axis=1)
        values *= scales.take(self.groups, axis=1)
        return values

    def _find(self, *names: str) -> Stored | None:
        return next(filter(None, (self._tensors.get(f"{self._module}.{n}") for n in names)), None)

    def _require(self, *names: str) -> Stored:
        if not (found := self._find(*names)):
            raise ValueError(f"{self._module}.{names[0]} is missing")
        return found

    def _input_scale(self) -> float | None:
        """ModelOpt always writes one. Other checkpoints serve without, as they do on a CPU."""
        if self._scheme.method == "modelopt":
            return self._scalar("input_scale") or None
        found = self._find("input_scale", "activation_scale")
        if not found or found.shape not in ((), (1,)):
            return None
        return self._scalar(found.name.rpartition(".")[2]) or None

    def _scalar(self, name: str) -> float:
        stored = self._require(name).expect(FLOATS, (), (1,))
        if not 0 <= (value := float(stored.mapped().item())) < math.inf:
            raise ValueError(f"{stored.name} is {value}, which cannot be a scale")
        return value

    def _read_bits(self, words: Stored, shapes: Mapping[int, tuple[int, ...]]) -> None:
        words.expect(["I32"], *shapes.values())
        self._bits = next(bits for bits, shape in shapes.items() if shape == words.shape)
        self.precision = f"int{self._bits}"

    def _read_groups(self, scales: Stored, shape: tuple[int, ...], listed: Stored | None) -> int:
        """From the [rows, groups] `shape` of the scales. Returns the outputs that share a row."""
        for outputs, inputs in (*self._scheme.tiles, (1, 0), (0, 0)):
            outputs, inputs = outputs or self._outputs, inputs or self._inputs
            if shape == (-(-self._outputs // outputs), -(-self._inputs // inputs)):
                break
        else:
            raise ValueError(f"{scales.name} has shape {scales.shape}, which fits no group size")
        self.groups = np.arange(self._inputs, dtype=np.int32) // inputs
        if listed:
            groups = listed.expect(["I32", "I64"], (self._inputs,)).mapped().astype(np.int32)
            if groups.min() >= 0 and groups.max() < shape[1]:
                self.groups = groups
            elif (groups != -1).any():  # which is compressed-tensors' way to say unset
                raise ValueError(f"{listed.name} names a group that has no scale")
        return outputs

    def _unpack(self, words: NDArray[Any]) -> NDArray[np.int8]:
        """Along the last axis, low bits first. Stored numbers are unsigned, about the middle."""
        data = np.ascontiguousarray(words).view(np.uint8)
        if self._bits == 4:
            data = np.stack([data & 15, data >> 4], axis=-1).reshape(len(data), -1)
        return (data - np.uint8(1 << self._bits - 1)).view(np.int8)


class Gptq(Layout):
    """[inputs, outputs], with neighbouring inputs in a word, and a group named for each input."""

    def _open(self) -> None:
        self._words, self._scales = self._require("qweight"), self._require("scales").expect(FLOATS)
        self._read_bits(self._words, self._word_shapes())
        self._read_groups(self._scales, self._scales.shape[::-1], self._find("g_idx"))
        groups = self._scales.shape[0]
        self._scales.expect(FLOATS, (groups, self._outputs))
        self._zeros = self._require("qzeros")
        self._zeros.expect(["I32"], (groups, _words(self._outputs, self._bits)))

    def _word_shapes(self) -> dict[int, tuple[int, ...]]:
        return {bits: (_words(self._inputs, bits), self._outputs) for bits in _BITS}

    def _levels(self, start: int, stop: int) -> NDArray[Any]:
        return self._unpack(self._words.mapped()[:, start:stop].T)[:, : self._inputs]

    def _scales_and_zeros(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        # The first version of the format stores each zero less one.
        ones = {4: 0x11111111, 8: 0x01010101}[self._bits] if self._scheme.method == "gptq" else 0
        scales = self._scales.mapped()[:, start:stop].T.astype(np.float32)
        return scales, self._outputs_in(self._zeros, start, stop, ones)

    def _outputs_in(self, words: Stored, start: int, stop: int, added: int = 0) -> NDArray[np.int8]:
        """[stop - start, n], from n rows that have neighbouring outputs in a word."""
        first, skipped = divmod(start, 32 // self._bits)
        needed = words.mapped()[:, first : _words(stop, self._bits)].view(np.uint32)
        return self._unpack(needed + np.uint32(added))[:, skipped : skipped + stop - start].T


class Awq(Gptq):
    """As GPTQ, but a word holds eight outputs, interleaved."""

    def _word_shapes(self) -> dict[int, tuple[int, ...]]:
        return {4: (self._inputs, _words(self._outputs, 4))}

    def _levels(self, start: int, stop: int) -> NDArray[Any]:
        return np.ascontiguousarray(self._outputs_in(self._words, start, stop))

    def _unpack(self, words: NDArray[Any]) -> NDArray[np.int8]:
        return super()._unpack(words).reshape(-1, 8)[:, _AWQ_ORDER].reshape(len(words), -1)


class Compressed(Layout):
    """[outputs, inputs], packed into words or one to a byte, with a scale for each tile."""

    def _open(self) -> None:
        self._data = self._require("weight_packed", "weight")
        self._packed = self._data.name.endswith("packed")
        if self._packed:
            self._read_bits(
                self._data, {b: (self._outputs, _words(self._inputs, b)) for b in _BITS}
            )
        else:
            self._data.expect(["F8_E4M3", "I8"], (self._outputs, self._inputs))
            self.precision = "int8" if self._data.stored_as == "I8" else "fp8"
        # The `fp8` method multiplies by what it calls the inverse.
        self._scales = self._require("weight_scale", "weight_scale_inv").expect(FLOATS)
        shape = self._scales.shape  # ModelOpt gives blocks [rows, 1, columns, 1]
        self._tiles = shape[::2] if shape[1::2] == (1, 1) else (*shape, 1, 1)[:2]
        if math.prod(shape) == 1 and (only := abs(float(self._scales.mapped().item()))):
            self._outer = (only,)
        self._height = self._read_groups(self._scales, self._tiles, self._find("weight_g_idx"))
        self._zeros = None if self.precision == "fp8" else self._find("weight_zero_point")
        if self._zeros and self._packed and self._zeros.stored_as == "I32":
            self._zeros.expect(["I32"], (_words(self._tiles[0], self._bits), self._tiles[1]))
        elif self._zeros:
            self._zeros.expect(["I8"], self._scales.shape)
        elif not self._scheme.symmetric and len(self._scheme.tiles) == 1:
            raise ValueError(f"{self._module}.weight_zero_point is missing")

    def _levels(self, start: int, stop: int) -> NDArray[Any]:
        rows = self._data.mapped()[start:stop]
        return self._unpack(rows)[:, : self._inputs] if self._packed else np.array(rows)

    def _scales_and_zeros(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        rows = np.arange(start, stop) // self._height
        scales = self._scales.mapped().reshape(self._tiles)[rows].astype(np.float32)
        if not self._zeros:
            return scales, np.zeros(scales.shape, np.int8)
        if self._zeros.stored_as == "I8":
            return scales, self._zeros.mapped().reshape(self._tiles)[rows]
        each = 32 // self._bits
        needed = self._zeros.mapped()[rows[0] // each : rows[-1] // each + 1]
        return scales, self._unpack(needed.T).T[rows - rows[0] // each * each]


class Nvfp4(Layout):
    """[outputs, inputs], two to a byte. A block's fp8 scale is times one for the whole matrix."""

    precision = "nvfp4"

    def _open(self) -> None:
        if self._inputs % NVFP4_BLOCK:
            raise ValueError(f"{self._module} has {self._inputs} inputs, which are no whole blocks")
        self._data = self._require("weight").expect(["U8"], (self._outputs, self._inputs // 2))
        blocks = self._outputs, self._inputs // NVFP4_BLOCK
        self._scales = self._require("weight_scale").expect(["F8_E4M3"], blocks)
        self._factor = np.float32(self._scalar("weight_scale_2"))
        self._outer = (float(self._factor) or 1.0,)
        self.groups = np.arange(self._inputs, dtype=np.int32) // NVFP4_BLOCK

    def _levels(self, start: int, stop: int) -> NDArray[Any]:
        data = self._data.mapped()[start:stop]
        codes = np.stack([data & 15, data >> 4], axis=-1).reshape(len(data), -1)
        return np.asarray(codes.view(ml_dtypes.float4_e2m1fn))

    def _scales_and_zeros(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        scales = self._scales.floats(start, stop) * self._factor
        return scales, np.zeros(scales.shape, np.int8)


def open_layout(
    module: str, shape: tuple[int, ...], tensors: Mapping[str, Stored], scheme: Scheme
) -> Layout | None:
    """None if the publisher left this module's matrix as it was."""
    plain = tensors.get(f"{module}.weight")
    if plain and plain.stored_as in FLOATS:
        return None
    layouts: dict[str, Callable[..., Layout]]
    layouts = {"gptq": Gptq, "gptq_v2": Gptq, "awq": Awq, "modelopt": _open_modelopt}
    return layouts.get(scheme.method, Compressed)(module, shape, tensors, scheme)


def _open_modelopt(
    module: str, shape: tuple[int, ...], tensors: Mapping[str, Stored], scheme: Scheme
) -> Layout:
    if (smoothing := f"{module}.pre_quant_scale") in tensors:
        raise ValueError(f"{smoothing} belongs to AWQ or SmoothQuant, which ssdc does not read")
    if not (levels := tensors.get(f"{module}.weight")):
        raise ValueError(f"{module}.weight is missing")
    levels.expect(
        sorted({"U8" if tile == (1, NVFP4_BLOCK) else "F8_E4M3" for tile in scheme.tiles})
    )
    return (Nvfp4 if levels.stored_as == "U8" else Compressed)(module, shape, tensors, scheme)


def _words(count: int, bits: int) -> int:
    return -(-count * bits // 32)
