"""Comparing a bundle's logits with transformers', through prompt chunks and trees."""

import random
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from ssdc.graphs.builder import FLOAT
from ssdc.platforms import PLATFORMS
from ssdc_runtime import Generator
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from toys import reference

TREE = {"depth": 4, "nodes": 10}


def on_the_cpu(bundle):
    """A generator for a bundle of any platform."""
    return Generator(bundle, backend=OnnxRuntimeBackend(threads=1))


def build_no_engines(monkeypatch):
    """They take most of a build's time, and a CPU runs the graphs without them."""
    monkeypatch.setattr("ssdc.pipeline.open_builders", lambda *_: {})


def compute_fp16_in_fp32(monkeypatch, platform):
    """A GPU's operators with no rounding, so that a small fault cannot hide in it."""
    formats = PLATFORMS[platform].formats
    monkeypatch.setitem(formats, "fp16", replace(formats["fp16"], dtype=FLOAT))


def tree_logits(generator, model, prompt, seed=0):
    """Ours for each node of a random tree, and transformers' from a plain pass along its path."""
    chance, paths, parents = random.Random(seed), [[]], []
    tokens = reference.random_prompt(TREE["nodes"], seed + 1)
    for token in tokens:
        parents.append(
            chance.choice([i for i, path in enumerate(paths) if len(path) < TREE["depth"]])
        )
        paths.append([*paths[parents[-1]], token])
    theirs = np.stack([reference.logits(model, prompt + path)[-1] for path in paths])
    return generator.logits(prompt, tokens, parents), theirs


def widen_bf16(path):
    """Rewrite a graph's bf16 as fp32, since ONNX Runtime has no bf16 kernels for a CPU.

    The weights keep their bf16 values, and the operators stay as they were.
    """
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.BFLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        if value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for node in model.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == onnx.TensorProto.BFLOAT16:
            node.attribute[0].i = onnx.TensorProto.FLOAT
    onnx.save(model, path)
