"""How one precision is written for one platform."""

from dataclasses import dataclass

from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight
from ssdc.lowering.standard import StandardLowering
from ssdc.quantisation.activations import WithInputs
from ssdc.quantisation.prequantised import Prequantised
from ssdc.quantisation.quantisers import Quantiser

_BLOCKED_OPSET = 21  # the first whose DequantizeLinear has blocks and int4
_FP4_OPSET = 23


@dataclass(frozen=True)
class Format:
    lowering: type[StandardLowering]
    dtype: DataType  # of activations and caches
    quantiser: Quantiser | None = None  # of the layers, unless the lowering has its own way
    head: Quantiser | None = None  # of the output head, whose errors nothing averages out
    prequantised: Prequantised | None = None  # for a quantised checkpoint, unless in floats
    picking: "Format | None" = None  # in its place, for a mixture that reads only chosen experts

    def keeps(self, weight: Weight) -> bool:
        return bool(self.prequantised and self.prequantised.block(weight))

    @property
    def rounds_inputs(self) -> bool:
        return isinstance(self.prequantised, WithInputs)

    @property
    def opset(self) -> int:
        if self.prequantised and self.prequantised.storage == DataType.FLOAT4E2M1:
            return max(self.lowering.opset, _FP4_OPSET)
        blocked = self.quantiser and any(self.quantiser.blocks)
        return max(self.lowering.opset, _BLOCKED_OPSET) if blocked else self.lowering.opset
