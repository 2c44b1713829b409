"""The tables' encoding. runtime/src/text reads the values back in the same order."""

import numpy as np


class UnsupportedError(Exception):
    """The tables cannot say this. The message follows the words "the tokenizer has"."""


def pack(value: object) -> bytes:
    """A number is 32 bits. A string or a list begins with its length, and a tuple does not."""
    if isinstance(value, int):
        return value.to_bytes(4, "little")
    if isinstance(value, str):
        return pack(value.encode())
    if isinstance(value, bytes):
        return pack(len(value)) + value
    if isinstance(value, np.ndarray):  # a long list of numbers, or of rows of them
        return pack(len(value)) + value.astype("<u4").tobytes()
    if isinstance(value, list):
        return pack(len(value)) + pack(tuple(value))
    assert isinstance(value, tuple), value
    return b"".join(map(pack, value))
