"""The platforms that a bundle can be built for."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx_ir import DataType

from ssdc.errors import BuildError
from ssdc.graphs.limits import CPU_TREE, GPU_TREE, TreeLimits
from ssdc.lowering.cpu import CpuLowering
from ssdc.lowering.rotated_int4 import RotatedInt4Lowering
from ssdc.lowering.rotated_int8 import RotatedInt8Lowering
from ssdc.lowering.standard import StandardLowering


@dataclass(frozen=True)
class Format:
    """How one precision is written for one platform."""

    lowering: type[StandardLowering]
    dtype: DataType  # of activations and caches


@dataclass(frozen=True)
class Platform:
    name: str
    formats: Mapping[str, Format]  # by precision; the first is the default
    chunk: int  # prompt tokens in one pass
    tree: TreeLimits  # the room that an adaptive policy gets
    engines: bool  # whether graphs become TensorRT engines, where every shape costs build time

    def precision(self, requested: str | None, role: str) -> str:
        precision = requested or next(iter(self.formats))
        if precision not in self.formats:
            raise BuildError(
                f"{role}.precision is {precision}, which the platform {self.name} does not "
                f"support; choose {' or '.join(self.formats)}"
            )
        return precision


_HALF = {
    "fp16": Format(StandardLowering, DataType.FLOAT16),
    "bf16": Format(StandardLowering, DataType.BFLOAT16),
}
_CPU = {
    "fp32": Format(CpuLowering, DataType.FLOAT),
    "int8": Format(RotatedInt8Lowering, DataType.FLOAT),
    "int4": Format(RotatedInt4Lowering, DataType.FLOAT),
}
PLATFORMS = {
    "cpu": Platform("cpu", _CPU, chunk=64, tree=CPU_TREE, engines=False),
    "rtx": Platform("rtx", _HALF, chunk=128, tree=GPU_TREE, engines=True),
}


def choose_platform(name: str) -> Platform:
    if name == "auto":
        return PLATFORMS["cpu"]  # the one platform whose bundles the runtime executes
    if name not in PLATFORMS:
        raise BuildError(f"the platform {name} is not supported; choose {' or '.join(PLATFORMS)}")
    return PLATFORMS[name]
