"""A graph whose operators torch computes at once, which serves what a family writes by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike
from onnx_ir import DataType

from ssdc.errors import BuildError
from ssdc.graphs.builder import BOOL, FLOAT, INT64, Graph, Tensor

_UNUSED = ir.Value()


def _divide(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.div(y, rounding_mode=None if x.is_floating_point() else "trunc")


def _reshape(x: torch.Tensor, shape: torch.Tensor) -> torch.Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _unsqueeze(x: torch.Tensor, axes: torch.Tensor) -> torch.Tensor:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axes.tolist()).shape)


def _slice(x: torch.Tensor, start: torch.Tensor, stop: torch.Tensor, axis: torch.Tensor) -> Any:
    return x[(slice(None),) * (int(axis) % x.dim()) + (slice(int(start), int(stop)),)]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Cast": lambda x, to: x.to(_torch_type(DataType(to))),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Div": _divide,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Gather": lambda x, indices, axis: x[(slice(None),) * (axis % x.dim()) + (indices,)],
    "Gelu": torch.nn.functional.gelu,
    "Identity": lambda x: x,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "ReduceSum": lambda x, axes, keepdims: x.sum(axes.tolist(), keepdim=bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Shape": lambda x: torch.tensor(x.shape, device=x.device),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Split": lambda x, sizes, axis: x.split(sizes.tolist(), axis),
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "TopK": lambda x, count, axis: x.topk(int(count), axis),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}


@dataclass(frozen=True, eq=False)
class _Live(Tensor):
    data: torch.Tensor


class LiveGraph(Graph):
    def __init__(self, device: torch.device) -> None:
        super().__init__("live", None)
        self.device = device

    def wrap(self, data: torch.Tensor) -> Tensor:
        return _Live(self, _UNUSED, FLOAT if data.is_floating_point() else INT64, data)

    def constant(self, values: ArrayLike, dtype: DataType = INT64) -> Tensor:
        data = torch.tensor(np.asarray(values), dtype=_torch_type(dtype), device=self.device)
        return _Live(self, _UNUSED, dtype, data)

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[DataType],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        if op not in _OPERATORS:
            raise BuildError(
                f"this model's family uses the operator {op}, which calibration cannot compute; "
                "set `calibration: none`"
            )
        results = _OPERATORS[op](*map(data_of, filter(None, inputs)), **attributes)
        pairs = zip(results if isinstance(results, tuple) else [results], dtypes, strict=True)
        return [_Live(self, _UNUSED, dtype, data) for data, dtype in pairs]


def data_of(tensor: Tensor) -> torch.Tensor:
    assert isinstance(tensor, _Live)
    return tensor.data


def _torch_type(dtype: DataType) -> torch.dtype:
    if dtype.is_floating_point():
        return torch.float32
    return torch.bool if dtype == BOOL else torch.int64
