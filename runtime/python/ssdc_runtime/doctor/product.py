"""An ONNX graph of one matrix product. It is written by hand, since the runtime has no `onnx`."""

from collections.abc import Sequence

INPUTS, OUTPUT = ("left", "right"), "product"
_FLOAT, _IR_VERSION, _OPSET = 1, 8, 17


def product_graph(size: int) -> bytes:
    """A ModelProto, for square matrices in fp32. The numbers are those of onnx.proto's fields."""
    shape = _message(*[(1, _message((1, size)))] * 2)
    kind = _message((1, _message((1, _FLOAT), (2, shape))))
    graph = _message(
        (1, _message(*((1, name) for name in INPUTS), (2, OUTPUT), (4, "MatMul"))),
        (2, OUTPUT),
        *((11, _message((1, name), (2, kind))) for name in INPUTS),
        (12, _message((1, OUTPUT), (2, kind))),
    )
    return _message((1, _IR_VERSION), (7, graph), (8, _message((2, _OPSET))))


def multiplied(left: Sequence[float], right: Sequence[float], size: int) -> list[float]:
    """What the graph should give. Matrices are flat, row after row."""
    return [
        sum(left[row * size + n] * right[n * size + column] for n in range(size))
        for row in range(size)
        for column in range(size)
    ]


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(content)) + content
    return encoded


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
