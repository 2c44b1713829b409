"""The runtime's errors. A program tells them apart by class and by `kind`, never by message."""

from typing import Literal

from ssdc_runtime._core import BundleError, DeviceError, NumericError, QueueFullError

__all__ = ["ArgumentError", "BundleError", "DeviceError", "NumericError", "QueueFullError"]


class ArgumentError(ValueError):
    """A bad prompt or option. `argument` is "prompt", or the option's name."""

    def __init__(
        self,
        message: str,
        argument: str = "prompt",
        kind: Literal["invalid", "context_length"] = "invalid",
    ) -> None:
        super().__init__(message)
        self.argument, self.kind = argument, kind
