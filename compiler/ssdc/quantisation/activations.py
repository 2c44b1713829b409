"""Products in FP8 and NVFP4, which round their inputs to the format of the checkpoint's levels.

Both sides pass through `DequantizeLinear`, the pattern that TensorRT turns into a product in that
format. No token's rounding depends on another's, so a pass's width does not change it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Grid, Levels
from ssdc.checkpoint.scheme import NVFP4_BLOCK
from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, INT64, Tensor
from ssdc.quantisation.prequantised import Prequantised
from ssdc.quantisation.products import Matrix, by_rows
from ssdc.quantisation.quantisers import FP16_MAX, LEAST_SCALE

FP8, FP4 = DataType.FLOAT8E4M3FN, DataType.FLOAT4E2M1
_FP8_MAX, _FP4_MAX = 448, 6
_LEAST_PEAK = 2.0**-14  # that a token is divided by: the smallest normal fp16


@dataclass(frozen=True)
class WithInputs(Prequantised):
    """A card that has NVFP4 has FP8 too, so that `storage` keeps a mix of the two."""

    def block(self, weight: Weight) -> int | None:
        if not (grid := weight.grid) or not grid.rounds_inputs or grid.order:
            return None
        if grid.precision == "nvfp4":
            return NVFP4_BLOCK if self.storage == FP4 else None
        return weight.shape[1] if grid.outer or grid.run == weight.shape[1] else None

    def matrix(self, weights: Sequence[Weight], dtype: DataType) -> Matrix:
        block, is_fp4 = self.block(weights[0]), _grid(weights[0]).precision == "nvfp4"
        assert block
        parts = _fp4_parts if is_fp4 else _fp8_parts
        return Matrix(
            weights, FP4 if is_fp4 else FP8, block, (p for w in weights for p in parts(w))
        )

    def rounded(self, x: NDArray[np.float32], weight: Weight) -> NDArray[np.float32]:
        if not self.block(weight):
            return x
        grid, factors = _grid(weight), _expert_factors(weight)
        spread = factors.repeat(x.shape[-1] // len(factors))
        if not grid.input_scale:
            spread = spread / np.abs(x * spread).max(-1, keepdims=True).clip(_LEAST_PEAK)
        scale, seen = _input_scale(weight), x * spread
        if grid.precision == "fp8":
            exact = (seen / scale).clip(-_FP8_MAX, _FP8_MAX).astype(np.float16)  # as ONNX divides
            return np.asarray(_nearest(exact, FP8, _FP8_MAX) * scale / spread)
        blocks = seen.reshape(-1, NVFP4_BLOCK)
        peaks = np.abs(blocks).max(axis=1, keepdims=True)
        scales = _nearest(peaks / (_FP4_MAX * scale), FP8, _FP8_MAX) * scale
        levels = _nearest(blocks / np.where(scales > 0, scales, 1), FP4, _FP4_MAX)
        return np.asarray((levels * scales).reshape(x.shape) / spread)

    def rounded_for_chosen(self, x: Tensor, bank: Weight, choices: Tensor) -> Tensor:
        if not self.block(bank):
            return x
        if bank.experts:
            values, peaks = _round(x, bank)
            return values * peaks if peaks else values
        if ((factors := _expert_factors(bank)) != 1).any():  # x is [tokens, chosen, size]
            x = x * x.graph.constant(factors, x.dtype).take(choices).unsqueeze(2)
        values, peaks = _round(x.apply("Flatten", axis=1), bank)
        shape = x.graph.node("Shape", [x], [INT64])[0]
        return (values * peaks if peaks else values).apply("Reshape", shape)


def by_rounded_inputs(x: Tensor, matrix: Matrix) -> Tensor:
    first = matrix.weights[0]
    if ((factors := _expert_factors(first)) != 1).any():
        x = x * x.graph.constant(factors.repeat(first.shape[1] // len(factors)), x.dtype)
    values, peaks = _round(x, first)
    product = (_by_fp4 if matrix.storage == FP4 else by_rows)(values, matrix)
    return product * peaks if peaks else product


def _by_fp4(x: Tensor, matrix: Matrix) -> Tensor:
    """One factor serves the whole matrix, so stacked tensors that have larger ones get the rest."""
    graph, name, (outputs, inputs) = x.graph, matrix.name, matrix.shape
    packed = (data[:, ::2] | data[:, 1::2] << 4 for data in matrix.level_bytes())
    levels = graph.weight(name, FP4, matrix.shape, packed)
    outer = np.concatenate([*map(_row_factors, matrix.weights)])

    def expand() -> Tensor:
        # TensorRT-RTX 1.7 reorders a product's scales, so each use has its own, which plans count.
        scales = graph.weight(f"{name}.scale", FP8, (outputs, inputs // NVFP4_BLOCK), matrix.scales)
        return _from_fp4(levels, scales, graph.constant(outer.min(), FLOAT), x.dtype)

    matrix.expand, product = expand, x.apply("Gemm", expand(), transB=1)
    if outer.min() == outer.max():
        return product
    rest = graph.weight(
        f"{name}.factor", x.dtype, (outputs,), [(outer / outer.min()).astype(x.dtype.numpy())]
    )
    matrix.expand = lambda: expand() * rest.unsqueeze(1)
    return product * rest


def _round(x: Tensor, weight: Weight) -> tuple[Tensor, Tensor | None]:
    """Rounded values. If they have no calibrated scale, also what each token was divided by."""
    graph, grid, peaks = x.graph, _grid(weight), None
    if not grid.input_scale:
        peaks = x.apply("Abs").reduce("Max").apply("Max", _LEAST_PEAK)
        x = x / peaks
    if grid.precision == "fp8":
        scale = graph.constant(_input_scale(weight), x.dtype)
        (levels,) = graph.node("QuantizeLinear", [x, scale, graph.constant(0, FP8)], [FP8])
        return graph.node("DequantizeLinear", [levels, scale], [x.dtype])[0], peaks
    scale = graph.constant(_input_scale(weight), FLOAT)
    settings = {"axis": -1, "block_size": NVFP4_BLOCK, "scale_type": int(FP8)}
    levels, scales = graph.node("TRT_FP4DynamicQuantize", [x, scale], [FP4, FP8], "trt", **settings)
    return _from_fp4(levels, scales, scale, x.dtype), peaks


def _from_fp4(levels: Tensor, scales: Tensor, outer: Tensor, dtype: DataType) -> Tensor:
    """In fp32 at first, since `outer` is often too small for fp16."""
    dequantise = partial(levels.graph.node, "DequantizeLinear", dtypes=[FLOAT])
    (whole,) = dequantise([scales, outer])
    return dequantise([levels, whole], axis=-1, block_size=NVFP4_BLOCK)[0].cast(dtype)


def _input_scale(weight: Weight) -> np.float32:
    """As a graph holds it."""
    if (grid := _grid(weight)).precision == "nvfp4":
        return np.float32(grid.input_scale or 1 / (_FP4_MAX * _FP8_MAX))
    return np.float32(_halved(np.array(grid.input_scale or 1 / _FP8_MAX), weight))


def _fp8_parts(weight: Weight) -> Iterator[Levels]:
    for levels, scales, _ in weight.levels(_grid(weight).run):
        yield Levels(levels, _halved(scales.max(axis=1), weight))


def _fp4_parts(weight: Weight) -> Iterator[Levels]:
    """With each block's scale as the checkpoint has it, which dividing recovers exactly."""
    outer, factors, start = _row_factors(weight)[:, None], _expert_factors(weight), 0
    spread = factors.repeat(weight.shape[1] // NVFP4_BLOCK // len(factors))
    for levels, scales, _ in weight.levels(NVFP4_BLOCK):
        own = scales / (outer[start : start + len(scales)] * spread)
        yield Levels(levels, own.astype(FP8.numpy()))
        start += len(scales)


def _row_factors(weight: Weight) -> NDArray[np.float32]:
    outer = np.array(_grid(weight).outer, np.float32)
    if weight.experts:
        return outer.repeat(weight.shape[0] // len(outer))
    return np.full(weight.shape[0], outer.max())


def _expert_factors(weight: Weight) -> NDArray[np.float32]:
    """Experts side by side must share a scale, so the inputs of each get the rest of its own."""
    outer = np.array(() if weight.experts else _grid(weight).outer, np.float32)
    return outer / outer.max() if len(outer) else np.ones(1, np.float32)


def _halved(scales: NDArray[Any], weight: Weight) -> NDArray[np.float16]:
    if scales.max() > FP16_MAX:
        raise BuildError(f"a scale of {weight.name} overflows fp16; use bf16")
    return np.asarray(np.maximum(scales, LEAST_SCALE), np.float16)


def _nearest(values: NDArray[Any], dtype: DataType, limit: float) -> NDArray[np.float32]:
    return values.clip(-limit, limit).astype(dtype.numpy()).astype(np.float32)


def _grid(weight: Weight) -> Grid:
    assert weight.grid
    return weight.grid


FP8_INPUTS = WithInputs(FP8, by_rounded_inputs)
NVFP4_INPUTS = WithInputs(FP4, by_rounded_inputs)
