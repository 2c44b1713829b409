"""Operators of our own, each of which a graph defines as a function in standard ONNX."""

from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from ssdc.graphs.builder import FLOAT, INT64, Graph, Tensor

DOMAIN = "ssdc"
_TYPES = {float: ir.AttributeType.FLOAT, int: ir.AttributeType.INT}

Definition = Callable[..., Tensor | Sequence[Tensor]]


def call(name: str, define: Definition, *inputs: Tensor, **attributes: float) -> list[Tensor]:
    """Add the operator `name`, which the runtime has a kernel for.

    `define` is given the inputs, and the attributes as scalar tensors. It runs once for a graph,
    and what it writes must serve every later use of that name there.
    """
    graph = inputs[0].graph
    if name not in graph.functions:
        graph.functions[name] = _Body(name, None, graph.opset).write(define, inputs, attributes)
    dtypes = [output.dtype or FLOAT for output in graph.functions[name].outputs]
    return graph.node(name, inputs, dtypes, DOMAIN, **attributes)


class _Body(Graph):
    def write(
        self, define: Definition, inputs: Sequence[Tensor], attributes: dict[str, float]
    ) -> ir.Function:
        arguments = [ir.Value(name=f"input_{index}") for index in range(len(inputs))]
        self._graph.inputs.extend(arguments)
        declared = [ir.Attr(name, _TYPES[type(value)], None) for name, value in attributes.items()]
        results = define(
            *(Tensor(self, value, x.dtype) for value, x in zip(arguments, inputs, strict=True)),
            **{attribute.name: self._read(attribute) for attribute in declared},
        )
        for result in [results] if isinstance(results, Tensor) else results:
            result.value.dtype = result.dtype
            self._graph.outputs.append(result.value)
        return ir.Function(DOMAIN, self.name, graph=self._graph, attributes=declared)

    def _read(self, attribute: ir.Attr) -> Tensor:
        is_float = attribute.type == ir.AttributeType.FLOAT
        dtype, key = (FLOAT, "value_float") if is_float else (INT64, "value_int")
        return self._constant(dtype, ir.RefAttr(key, attribute.name, attribute.type))

    def _initializer(self, tensor: ir.TensorProtocol) -> Tensor:
        """A function has none."""
        return self._constant(tensor.dtype, ir.AttrTensor("value", tensor))

    def _constant(self, dtype: DataType, value: ir.Attr) -> Tensor:
        node = ir.Node("", "Constant", [], [value])
        self._graph.append(node)
        return Tensor(self, node.outputs[0], dtype)
