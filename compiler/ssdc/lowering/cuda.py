"""ONNX Runtime's CUDA provider, with integer weights."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import Tensor
from ssdc.lowering.cpu import MICROSOFT
from ssdc.lowering.quantisers import Quantiser
from ssdc.lowering.standard import StandardLowering

BLOCK_INT8 = Quantiser(DataType.INT8, 127, blocks=(128, 64, 32))


class CudaLowering(StandardLowering):
    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        """MatMulNBits, because `DequantizeLinear` would expand the whole matrix on every pass."""
        assert self.quantiser
        name, block = weights[0].name, self.quantiser.block(weights[0])
        outputs, inputs = sum(weight.shape[0] for weight in weights), weights[0].shape[1]
        bits = self.quantiser.storage.bitwidth
        scales: list[NDArray[Any]] = []
        # Its levels are unsigned, with zero in the middle, so each sign bit is flipped.
        signs = {4: 0x88, 8: 0x80}[bits]
        levels = (data ^ signs for data in self.quantiser.packed(weights, self.dtype, scales))
        shape = (outputs, inputs // block, block * bits // 8)
        operands = [
            x,
            self.graph.weight(name, DataType.UINT8, shape, levels),
            self.graph.weight(f"{name}.scale", self.dtype, shape[:2], scales),
        ]
        sizes: dict[str, Any] = {"K": inputs, "N": outputs, "bits": bits, "block_size": block}
        return self.graph.node("MatMulNBits", operands, [self.dtype], MICROSOFT, **sizes)[0]
