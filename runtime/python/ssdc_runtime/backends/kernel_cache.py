"""What TensorRT learns of a GPU's kernels, kept between processes. Losing it costs only time."""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any


class KernelCacheFile:
    def __init__(self, kind: str, version: str, gpu: str) -> None:
        self._name = f"{version} {gpu}.{kind}".replace(" ", "-").replace("/", "-")

    def read(self) -> bytes:
        """Empty if there is none."""
        with suppress(OSError, RuntimeError):  # the second, for a user with no home
            return self._path().read_bytes()
        return b""

    def write(self, content: Any) -> None:
        with suppress(OSError, RuntimeError):
            path = self._path()
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                draft.write_bytes(content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ssdc", self._name)
