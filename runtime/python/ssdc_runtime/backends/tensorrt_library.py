"""Finding the TensorRT package that a platform needs, and hearing what it logs."""

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from ssdc_runtime.backends.cuda import DeviceError
from ssdc_runtime.installation import extra_advice


@dataclass(frozen=True)
class Library:
    module: str
    oldest: tuple[int, int]
    install: str


_JETPACK = "on a Jetson, make the virtual environment with --system-site-packages"
LIBRARIES = {
    "rtx": Library("tensorrt_rtx", (1, 7), extra_advice("rtx")),
    "tensorrt": Library("tensorrt", (10, 15), f"{extra_advice('tensorrt')}; {_JETPACK}"),
    "jetpack6": Library("tensorrt", (10, 3), f"it comes with JetPack; {_JETPACK}"),
}


def import_tensorrt(platform: str) -> Any:
    library = LIBRARIES[platform]
    needs = "the platform {} needs {} {}.{} or later".format(
        platform, library.module, *library.oldest
    )
    try:
        trt = importlib.import_module(library.module)
    except ImportError as error:
        raise DeviceError(f"{needs} ({error}): {library.install}") from error
    if tuple(map(int, trt.__version__.split(".")[:2])) < library.oldest:
        older = "; the platform jetpack6 runs on 10.3 and later" if platform == "tensorrt" else ""
        raise DeviceError(f"{needs}, and found {trt.__version__}{older}")
    return trt


class Log:
    """TensorRT's warnings and errors. It keeps the first logger that a process gives it, and
    ignores later ones, so `log_of` makes only one for each library.
    """

    def __init__(self, trt: Any) -> None:
        self.messages: list[str] = []
        self.is_verbose = False  # whether to keep every message
        owner = self

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if owner.is_verbose or int(severity) <= int(trt.ILogger.WARNING):
                    owner.messages.append(message)

        self.logger = Logger()

    def take(self) -> list[str]:
        """What has been logged since the last call, without repeats."""
        messages = list(dict.fromkeys(self.messages))
        self.messages.clear()
        return messages


log_of = cache(Log)
