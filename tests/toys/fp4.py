"""Running NVFP4 graphs on a CPU, where ONNX Runtime has neither fp4 nor TensorRT's operator."""

import json

import ml_dtypes
import onnx
import onnx.parser
from onnx import numpy_helper

from ssdc_runtime.bundle import checksum
from toys import checkpoints

# As TensorRT documents it. Levels are held in fp8, which has every value of fp4.
_DYNAMIC_QUANTIZE = """
<domain: "trt", opset_import: ["": {opset}]>
TRT_FP4DynamicQuantize <axis, block_size, scale_type> (x, outer) => (levels, scales) {{
    last = Constant <value_ints = [-1]> ()
    block = Constant <value_ints = [16]> ()
    rows = Shape <end = 1> (x)
    columns = Shape <start = 1> (x)
    count = Div (columns, block)
    by_block = Concat <axis = 0> (rows, count, block)
    tiny = Constant <value_float = 1e-30> ()
    half = Constant <value_float = 0.5> ()
    one = Constant <value_float = 1.0> ()
    two = Constant <value_float = 2.0> ()
    four = Constant <value_float = 4.0> ()
    six = Constant <value_float = 6.0> ()
    wide = Cast <to = 1> (x)
    blocks = Reshape (wide, by_block)
    sizes = Abs (blocks)
    peaks = ReduceMax <keepdims = 0> (sizes, last)
    unit = Mul (outer, six)
    scales = QuantizeLinear <output_dtype = 17> (peaks, unit)
    held = DequantizeLinear (scales, outer)
    column = Unsqueeze (held, last)
    divisor = Max (column, tiny)
    exact = Div (sizes, divisor)
    clipped = Min (exact, six)
    under_two = Less (clipped, two)
    under_four = Less (clipped, four)
    coarse = Where (under_four, one, two)
    step = Where (under_two, half, coarse)
    steps = Div (clipped, step)
    whole = Round (steps)
    size = Mul (whole, step)
    sign = Sign (blocks)
    signed = Mul (size, sign)
    flat = Flatten (signed)
    levels = Cast <to = 17> (flat)
}}
"""


def widen(path):
    """Rewrite a graph's fp4 as fp8, and define the operator that rounds to it."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT4E2M1:
            values = numpy_helper.to_array(tensor).astype("f4").astype(ml_dtypes.float8_e4m3fn)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    opset = next(each.version for each in model.opset_import if not each.domain)
    model.functions.append(onnx.parser.parse_function(_DYNAMIC_QUANTIZE.format(opset=opset)))
    onnx.save(model, path)


def widen_bundle(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    for name in (graph["onnx"] for graph in manifest["graphs"].values()):
        if (bundle / name).with_suffix(".data").exists():
            widen(bundle / name)
            manifest["files"][name] = (bundle / name).stat().st_size
            manifest["checksums"][name] = checksum(bundle / name)
    checkpoints.edit_json(bundle / "manifest.json", **manifest)
    return bundle
