"""What TensorRT learns of a GPU's kernels, kept between processes."""

from ssdc_runtime._core import KernelCacheFile

__all__ = ["KernelCacheFile"]
