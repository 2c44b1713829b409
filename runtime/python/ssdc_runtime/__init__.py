"""The ssdc runtime: speculative decoding over a bundle. It loads no torch, transformers or onnx."""

import os

# ONNX Runtime's wheels report to Microsoft, unless this is set before they are loaded.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from ssdc_runtime.errors import (
    ArgumentError,
    BundleError,
    DeviceError,
    NumericError,
    QueueFullError,
)
from ssdc_runtime.generator import Generator
from ssdc_runtime.result import Delta, Logprobs, Result, Stats, ToolCall
from ssdc_runtime.stream import Stream

__all__ = [
    "ArgumentError",
    "BundleError",
    "Delta",
    "DeviceError",
    "Generator",
    "Logprobs",
    "NumericError",
    "QueueFullError",
    "Result",
    "Stats",
    "Stream",
    "ToolCall",
]
