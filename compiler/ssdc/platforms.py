"""The platforms that a bundle can be built for."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from onnx_ir import DataType

from ssdc.checkpoint.scheme import Scheme
from ssdc.errors import BuildError
from ssdc.graphs.limits import CPU_TREE, GPU_TREE, TreeLimits
from ssdc.graphs.sampler import STANDARD, Sampler
from ssdc.kernels.products import block_product
from ssdc.kernels.sampling import KernelSampler
from ssdc.lowering.caches import Caches
from ssdc.lowering.cpu import CpuInt8Caches, CpuLowering
from ssdc.lowering.experts import ALL, CHOSEN
from ssdc.lowering.format import Format
from ssdc.lowering.int8_rows import Int8RowCaches
from ssdc.lowering.jetpack6 import Jetpack6Lowering
from ssdc.lowering.rotated_int4 import RotatedInt4Lowering
from ssdc.lowering.rotated_int8 import RotatedInt8Lowering
from ssdc.lowering.standard import StandardLowering
from ssdc.quantisation import prequantised as kept
from ssdc.quantisation.activations import FP8_INPUTS, NVFP4_INPUTS
from ssdc.quantisation.quantisers import FP8, HALVED_INT8, INT4, INT8, N_BIT_INT4, N_BIT_INT8
from ssdc_runtime import placements

_NEAREST = {"fp8": "int8", "nvfp4": "int4", "fp32": "fp16", "fp16": "fp32", "bf16": "fp32"}

FUSED, PRIMITIVES = "fused", "primitives"  # forms of attention


@dataclass(frozen=True)
class Platform(placements.Platform):
    formats: Mapping[str, Format]  # by precision; the first is the default
    chunk: int  # the most prompt tokens in one pass
    tree: TreeLimits  # the room that an adaptive policy gets
    sampler: Sampler = STANDARD
    window: int | None = None  # the shortest, if attention does not follow the filled rows itself
    attention: tuple[str, ...] = ()  # the forms that a recipe may choose; the first is the safe one
    experts: tuple[str, ...] = ()  # likewise, for the experts that a narrow pass reads
    engine_size: float = math.inf  # the most weights in one graph, which bounds a builder's memory
    # Formats that round activations too, each only for a checkpoint that was published so.
    published: Mapping[str, Format] = field(default_factory=dict)
    prefers_published: bool = True  # whether such a checkpoint gets its own by default
    int8_caches: type[Caches] | None = None

    @property
    def opset(self) -> int:
        """Of the graphs that hold no weights."""
        return next(iter(self.formats.values())).opset

    def format(self, precision: str) -> Format:
        return self.formats.get(precision) or self.published[precision]

    def keeps(self, scheme: Scheme) -> bool:
        """Whether a quantised checkpoint's own precision is its default.

        Released recipes name FP8 checkpoints of other methods, on cards that may lack the format.
        """
        is_preferred = self.prefers_published and scheme.method == "modelopt"
        is_published = is_preferred and self._is_published(scheme.precision, scheme)
        return is_published or scheme.precision in self.formats

    def _is_published(self, precision: str, scheme: Scheme | None) -> bool:
        own = scheme.precision if scheme and scheme.inputs else None
        return precision == own and precision in self.published

    def precision(self, requested: str | None, role: str, scheme: Scheme | None = None) -> str:
        precision = requested or next(iter(self.formats))
        if precision not in self.formats and not self._is_published(precision, scheme):
            nearest = _NEAREST.get(precision)
            unless = f" unless the checkpoint has {precision} weights and activations"
            raise BuildError(
                f"{role}.precision is {precision}, which the platform {self.name} does not "
                f"support{unless * (precision in self.published)}; "
                f"choose {' or '.join(self.formats)}"
                + (f". The nearest is {nearest}" if nearest in self.formats else "")
            )
        return precision

    def attention_form(self, requested: str) -> str | None:
        return self._form("attention", requested, self.attention)

    def experts_form(self, requested: str) -> str | None:
        return self._form("experts", requested, self.experts)

    def _form(self, key: str, requested: str, forms: tuple[str, ...]) -> str | None:
        """None on a CPU, which has a kernel of ours."""
        if forms and requested not in ("auto", *forms):
            raise BuildError(
                f"{key} is {requested}, which the platform {self.name} does not support; "
                f"choose {' or '.join(forms)}"
            )
        return requested if requested in forms else next(iter(forms), None)


def _tensorrt_formats(lowering: type[StandardLowering]) -> dict[str, Format]:
    """No TensorRT documents fp8 without rounding the activations too, so it is not among them."""
    return {
        "fp16": Format(lowering, DataType.FLOAT16),
        "bf16": Format(lowering, DataType.BFLOAT16),
        "int8": Format(lowering, DataType.FLOAT16, HALVED_INT8, HALVED_INT8, kept.TENSORRT_INT8),
        "int4": Format(lowering, DataType.FLOAT16, INT4, HALVED_INT8, kept.TENSORRT_INT4),
    }


def _published_formats(int8: Format) -> dict[str, Format]:
    """The output head, and any matrix that cannot be kept, are as in `int8`."""
    return {
        "fp8": replace(int8, prequantised=FP8_INPUTS, picking=None),
        "nvfp4": replace(int8, prequantised=NVFP4_INPUTS, picking=None),
    }


# Arithmetic is in int8, and activations get a scale for each block, so a short one is better.
_CPU_INT4 = kept.Prequantised(DataType.INT4, block_product, (32, 16))
_CPU_INT8 = replace(_CPU_INT4, storage=DataType.INT8)
_CPU = {
    "fp32": Format(CpuLowering, DataType.FLOAT),
    "int8": Format(RotatedInt8Lowering, DataType.FLOAT, prequantised=_CPU_INT8),
    "int4": Format(RotatedInt4Lowering, DataType.FLOAT, prequantised=_CPU_INT4),
}
_STANDARD = _tensorrt_formats(StandardLowering)
_JETPACK6 = _tensorrt_formats(Jetpack6Lowering)
_RTX = _STANDARD | {
    # Version 1.7 would keep an int8 bank twice, in one layout for each form of a mixture.
    "int8": Format(
        StandardLowering, DataType.FLOAT16, INT8, INT8, kept.ROW_INT8, picking=_STANDARD["int8"]
    ),
    "int4": Format(
        StandardLowering, DataType.FLOAT16, replace(INT4, finer=INT8), INT8, kept.RTX_INT4
    ),
}
_CUDA = _STANDARD | {
    "int8": Format(StandardLowering, DataType.FLOAT16, N_BIT_INT8, N_BIT_INT8, kept.CUDA_INT8),
    "int4": Format(StandardLowering, DataType.FLOAT16, N_BIT_INT4, N_BIT_INT8, kept.CUDA_INT4),
    "fp8": Format(StandardLowering, DataType.FLOAT16, FP8, FP8, kept.ROW_FP8),
}
_PUBLISHED = _published_formats(_STANDARD["int8"])
_GPU: dict[str, Any] = {
    "chunk": 512,
    "tree": GPU_TREE,
    "window": 1024,
    "attention": (PRIMITIVES, FUSED),
    "experts": (CHOSEN, ALL),
    "int8_caches": Int8RowCaches,
}
_GRAPHS: dict[str, dict[str, Any]] = {
    "cpu": {
        "formats": _CPU,
        "chunk": 64,
        "tree": CPU_TREE,
        "sampler": KernelSampler(),
        "int8_caches": CpuInt8Caches,
    },
    # It would copy the chosen experts, and the window of an int8 cache.
    "cuda": _GPU | {"formats": _CUDA, "experts": (ALL,), "int8_caches": None},
    "rtx": _GPU | {"formats": _RTX, "published": _PUBLISHED, "engine_size": 2 << 30},
    "tensorrt": _GPU | {"formats": _STANDARD, "published": _PUBLISHED, "engine_size": 2 << 30},
    # An Orin's builder shares a small memory with everything else.
    "jetpack6": _GPU
    | {
        "formats": _JETPACK6,
        "published": _published_formats(_JETPACK6["int8"]),
        "prefers_published": False,  # a Thor has those formats, and an Orin has neither
        "engine_size": 512 << 20,
        "attention": (PRIMITIVES,),
        "experts": (ALL, CHOSEN),
    },
}
PLATFORMS = {
    name: Platform(**asdict(platform), **_GRAPHS[name])
    for name, platform in placements.PLATFORMS.items()
}
