"""The forms of int4 that calibration writes, which are those of plain rounding."""

from dataclasses import dataclass

from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight
from ssdc.kernels.products import INT4_BLOCK, INT4_SCALES
from ssdc.lowering.format import Format
from ssdc.lowering.rotated_int4 import ROTATION


@dataclass(frozen=True)
class Form:
    block: int  # inputs that share a scale
    scales: DataType
    finer_bits: float  # of a weight in the int8 that goes with it
    turn: int = 0  # if not 0, inputs get gains and are turned, and a scale may be negative

    @property
    def bits(self) -> float:
        return 4 + self.scales.bitwidth / self.block

    def fits(self, weight: Weight) -> bool:
        """Whether it is a layer's matrix that the platform rounds to whole blocks of int4."""
        is_rounded = len(weight.shape) == 2 and ".layers." in weight.name and not weight.spared
        return is_rounded and weight.shape[1] % (self.turn or self.block) == 0


def form_of(form: Format) -> Form:
    if not (quantiser := form.quantiser):
        return Form(INT4_BLOCK, INT4_SCALES, 8.1, ROTATION)
    return Form(quantiser.blocks[0], form.dtype, 8.5)
