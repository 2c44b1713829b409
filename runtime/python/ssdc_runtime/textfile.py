"""Text files as people's editors and shells save them. All that we read come through here."""

import json
from pathlib import Path
from typing import Any

from ssdc_runtime.errors import BuildError, as_build_error
from ssdc_runtime.sizes import readable_size


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32, with no byte-order mark, and "\\n" for every line end."""
    with path.open("rb") as file:
        data = file.read(most_bytes + 1 if most_bytes else -1)
    if most_bytes and len(data) > most_bytes:
        raise BuildError(f"{path} is larger than the limit, {readable_size(most_bytes)}")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BuildError(f"{path}, line {line} is not UTF-8 or UTF-16; save it as UTF-8") from None
    if "\0" in text:
        raise BuildError(f"{path} holds NUL characters, which text does not; save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a mark at the start of each, and DOS ended one with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def read_json(path: Path) -> dict[str, Any]:
    with as_build_error(f"{path} is not valid JSON: ", ValueError, RecursionError):
        document = json.loads(read_text(path))
    if not isinstance(document, dict):
        raise BuildError(f"{path} must hold a JSON object")
    return document
