"""TensorRT 10.3, which has no attention, rotary, RMS norm or cache update operator."""

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import FLOAT, Tensor
from ssdc.lowering.caches import AppendedCaches
from ssdc.lowering.standard import StandardLowering


class Jetpack6Lowering(StandardLowering):
    opset = 20
    row_layout = AppendedCaches

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        wide = x.cast(FLOAT)  # the squares overflow fp16
        size = ((wide * wide).reduce("Mean") + epsilon).apply("Sqrt")
        return (wide / size).cast(self.dtype) * self.stored([gain])
