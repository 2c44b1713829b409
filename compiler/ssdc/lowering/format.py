"""How one precision is written for one platform."""

from dataclasses import dataclass

from onnx_ir import DataType

from ssdc.lowering.quantisers import Quantiser
from ssdc.lowering.standard import StandardLowering

_BLOCKED_OPSET = 21  # the first whose DequantizeLinear has blocks and int4


@dataclass(frozen=True)
class Format:
    lowering: type[StandardLowering]
    dtype: DataType  # of activations and caches
    quantiser: Quantiser | None = None  # of the layers, unless the lowering has its own way
    head: Quantiser | None = None  # of the output head, whose errors nothing averages out

    @property
    def opset(self) -> int:
        blocked = self.quantiser and self.quantiser.blocks
        return max(self.lowering.opset, _BLOCKED_OPSET) if blocked else self.lowering.opset
