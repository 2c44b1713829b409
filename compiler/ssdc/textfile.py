"""Text files as people's editors and shells save them."""

import codecs
from pathlib import Path

from ssdc.errors import BuildError
from ssdc.sizes import readable_size

_MARKS = {  # UTF-32 first, since one of its marks begins with one of UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """With no byte-order mark, and "\\n" for every line end. An encoding is never guessed at."""
    with path.open("rb") as file:
        data = file.read(most_bytes + 1 if most_bytes else -1)
    if most_bytes and len(data) > most_bytes:
        raise BuildError(f"{path} is larger than the limit, {readable_size(most_bytes)}")
    encoding = next((name for name, marks in _MARKS.items() if data.startswith(marks)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BuildError(f"{path}, line {line} is not UTF-8 or UTF-16; save it as UTF-8") from None
    if "\0" in text:
        raise BuildError(
            f"{path} holds NUL bytes, as UTF-16 with no byte-order mark does; save it as UTF-8"
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a mark at the start of each, and DOS ended one with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
