"""Writing an ONNX graph as arithmetic, with weights streamed straight to disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray
from onnx_ir import DataType

Shape = Sequence[int | str]  # a name stands for a size that each step fixes

BOOL, FLOAT, INT32, INT64 = DataType.BOOL, DataType.FLOAT, DataType.INT32, DataType.INT64

OPSET = 24
_CUMSUM_OPSET = 23  # graphs below it are for TensorRT 10.3
_PAGE = 4096  # weights start on a page, so that they can be memory-mapped
_WRITE_BYTES = 32 << 20  # Linux caches large writes in huge pages, which a CPU reads sooner
_COMPARISONS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})


@dataclass(frozen=True)
class Port:
    """An input or output of a graph, and the buffer whose start it is bound to."""

    buffer: str
    dtype: DataType
    shape: tuple[int | str, ...]


class Graph:
    """A graph under construction. It is saved as `name`.onnx, with weights in `name`.data.

    With no folder it is a sketch: its weights are measured, and neither read nor written.
    """

    def __init__(self, name: str, folder: Path | None, opset: int = OPSET) -> None:
        self.name = name
        self.opset = opset
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.unread: list[Port] = []  # the inputs that `prune` removed
        self.weight_bytes = 0
        self.shared: dict[Hashable, Tensor] = {}  # weights that a lowering may use again
        self.functions: dict[str, ir.Function] = {}  # that define operators of our own
        self.is_sketch = folder is None
        self._folder = folder
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name=name)
        self._constants: dict[tuple[DataType, tuple[int, ...], bytes], Tensor] = {}

    def input(self, buffer: str, dtype: DataType, shape: Shape, view: str = "") -> Tensor:
        """A graph may read one buffer in a second shape, as a `view` with a name of its own."""
        name = f"{buffer}.{view}" if view else buffer
        value = ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape(shape))
        self._graph.inputs.append(value)
        self.inputs[name] = Port(buffer, dtype, tuple(shape))
        return Tensor(self, value, dtype)

    def output(self, buffer: str, tensor: Tensor, shape: Shape) -> None:
        """Declare a result. One whose buffer is also an input is an update in place."""
        name = f"{buffer}.updated" if buffer in self.inputs else buffer
        tensor.value.name = name
        tensor.value.type = ir.TensorType(tensor.dtype)
        tensor.value.shape = ir.Shape(shape)
        self._graph.outputs.append(tensor.value)
        self.outputs[name] = Port(buffer, tensor.dtype, tuple(shape))

    def constant(self, values: ArrayLike, dtype: DataType = INT64) -> Tensor:
        array = np.asarray(values).astype(dtype.numpy())
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            name = f"constant.{len(self._constants)}"
            self._constants[key] = self._initializer(ir.Tensor(array, dtype, name=name))
        return self._constants[key]

    def weight(
        self, name: str, dtype: DataType, shape: Shape, blocks: Iterable[NDArray[Any]]
    ) -> Tensor:
        """A tensor in external data. Its bytes are those of `blocks`, one after another."""
        filename = f"{self.name}.data"
        offset = self.weight_bytes + -self.weight_bytes % _PAGE
        length = math.ceil(math.prod(map(int, shape)) * dtype.itemsize)
        if self._folder:
            mode = "ab" if self.weight_bytes else "wb"
            with (self._folder / filename).open(mode, _WRITE_BYTES) as file:
                file.write(bytes(offset - self.weight_bytes))
                for block in blocks:
                    file.write(np.ascontiguousarray(block).view(np.uint8).data)
                assert file.tell() == offset + length, f"the blocks of {name} do not fill its shape"
        self.weight_bytes = offset + length
        name = f"{name}.{len(self._graph.initializers)}"
        return self._initializer(
            ir.ExternalTensor(filename, offset, length, dtype, shape=ir.Shape(shape), name=name)
        )

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[DataType],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        """Add an operator with one output for each of `dtypes`."""
        if domain:
            self._graph.opset_imports[domain] = 1
        values = [tensor.value if tensor else None for tensor in inputs]
        node = ir.node(op, values, attributes, domain=domain, num_outputs=len(dtypes))
        self._graph.append(node)
        return [Tensor(self, *output) for output in zip(node.outputs, dtypes, strict=True)]

    def prune(self) -> None:
        """Remove the inputs, and all else, that no output depends on."""
        for node in reversed(self._graph):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                self._graph.remove(node, safe=True)
        for value in [value for value in self._graph.inputs if not value.uses()]:
            self._graph.inputs.remove(value)
            self.unread.append(self.inputs.pop(str(value.name)))
        for name in [name for name, value in self._graph.initializers.items() if not value.uses()]:
            del self._graph.initializers[name]

    def save(self) -> Path:
        assert self._folder, "a sketch cannot be saved"
        path = self._folder / f"{self.name}.onnx"
        path.write_bytes(self.serialise())
        return path

    def serialise(self) -> bytes:
        version = 11 if self.opset > 22 else 10
        model = ir.Model(
            self._graph,
            ir_version=version,
            producer_name="ssdc",
            functions=list(self.functions.values()),
        )
        return bytes(ir.to_proto(model).SerializeToString())

    def _initializer(self, tensor: ir.TensorProtocol) -> Tensor:
        value = ir.Value(name=tensor.name, const_value=tensor)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        self._graph.register_initializer(value)
        return Tensor(self, value, tensor.dtype)


def _binary(op: str) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda left, right: left.apply(op, right)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. A Python number beside it becomes a constant of the same type."""

    graph: Graph
    value: ir.Value
    dtype: DataType

    def apply(self, op: str, *operands: Tensor | float, **attributes: Any) -> Tensor:
        """An operator with this tensor as its first input."""
        inputs = [self, *(self.like(operand) for operand in operands)]
        dtype = BOOL if op in _COMPARISONS else self.dtype
        return self.graph.node(op, inputs, [dtype], **attributes)[0]

    def like(self, operand: Tensor | float) -> Tensor:
        return operand if isinstance(operand, Tensor) else self.graph.constant(operand, self.dtype)

    __add__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__ = _binary("Div")
    __mod__ = _binary("Mod")
    __lt__ = _binary("Less")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterOrEqual")
    __and__ = _binary("And")
    __or__ = _binary("Or")
    equals = _binary("Equal")

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def cast(self, dtype: DataType) -> Tensor:
        if dtype == self.dtype:
            return self
        return self.graph.node("Cast", [self], [dtype], to=int(dtype))[0]

    def reshape(self, *shape: Tensor | int) -> Tensor:
        fixed = [size for size in shape if isinstance(size, int)]
        if len(fixed) == len(shape):
            return self.apply("Reshape", self.graph.constant(fixed))
        return self.apply("Reshape", concatenate([*map(self._as_size, shape)]))

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.apply("Unsqueeze", self.graph.constant(axes))

    def transpose(self, *order: int) -> Tensor:
        return self.apply("Transpose", perm=list(order))

    def size(self, axis: int = 0) -> Tensor:
        """[1]: the length of an axis, which each step fixes."""
        return self.graph.node("Shape", [self], [INT64])[0].slice(axis, axis + 1)

    def slice(self, start: Tensor | int, stop: Tensor | int, axis: int = -1) -> Tensor:
        return self.apply("Slice", *map(self._as_size, (start, stop, axis)))

    def count(self) -> Tensor:
        """A size, to the whole numbers below it."""
        return self.like(0).apply("Range", self.reshape(), 1)

    def _as_size(self, size: Tensor | int) -> Tensor:
        return size if isinstance(size, Tensor) else self.graph.constant([size])

    def column(self, index: int) -> Tensor:
        """[..., n] to [..., 1]."""
        return self.slice(index, index + 1)

    def split(self, sizes: Sequence[int]) -> list[Tensor]:
        inputs = [self, self.graph.constant(sizes)]
        return self.graph.node("Split", inputs, [self.dtype] * len(sizes), axis=-1)

    def take(self, indices: Tensor, axis: int = 0) -> Tensor:
        return self.apply("Gather", indices, axis=axis)

    def pick(self, columns: Tensor) -> Tensor:
        """In each row, the values at that row's `columns`."""
        return self.apply("GatherElements", columns, axis=1)

    def put(self, columns: Tensor, values: Tensor) -> Tensor:
        """A copy with `values` at each row's `columns`. Repeated columns must agree."""
        return self.apply("ScatterElements", columns, values, axis=1)

    def reduce(self, kind: str, axis: int = -1) -> Tensor:
        """Sum, Max or Min along an axis, which is kept."""
        return self.apply(f"Reduce{kind}", self.graph.constant([axis]), keepdims=1)

    def sum_before(self, columns: int) -> Tensor:
        """[rows, columns]: the sum of the values to the left of each."""
        if self.graph.opset >= _CUMSUM_OPSET:
            return self.apply("CumSum", self.graph.constant(1), exclusive=1)
        # TensorRT 10.3 makes a loop of CumSum, and a CUDA graph cannot capture one.
        return self.apply("MatMul", self.graph.constant(np.tri(columns, k=-1).T, self.dtype))

    def argmax(self) -> Tensor:
        """[rows, n] to [rows, 1]. The first of equal values wins."""
        return self.graph.node("ArgMax", [self], [INT64], axis=1, keepdims=1)[0].cast(INT32)

    def top(self, count: Tensor | int) -> tuple[Tensor, Tensor]:
        """The largest values of each row in falling order, and their columns."""
        inputs = [self, self._as_size(count)]
        values, columns = self.graph.node("TopK", inputs, [self.dtype, INT64], axis=-1)
        return values, columns.cast(INT32)


def where(condition: Tensor, chosen: Tensor, otherwise: Tensor | float) -> Tensor:
    other = chosen.like(otherwise)
    return condition.graph.node("Where", [condition, chosen, other], [chosen.dtype])[0]


def concatenate(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)
