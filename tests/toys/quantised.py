"""Quantised checkpoints, written here from the formats' descriptions and with no library.

benchmarks/quantised_formats.py checks the same readers against each format's own library.
"""

import copy

import ml_dtypes
import numpy as np
import safetensors.torch
import torch

from toys import checkpoints


def pack(levels, bits):
    """Unsigned numbers along the last axis into int32, the first in the low bits."""
    each = 32 // bits
    grouped = levels.reshape(len(levels), -1, each).astype(np.uint32)
    return torch.tensor((grouped << np.arange(0, 32, bits)).sum(axis=2).astype("u4").view("i4"))


def integers(weight, bits, groups, symmetric):
    """Unsigned levels, fp16 scales and zeros, and the matrix that they stand for."""
    parts = [weight[:, groups == group] for group in range(groups.max() + 1)]
    low, high = (np.stack([edge(part, axis=1) for part in parts], 1) for edge in (np.min, np.max))
    if symmetric:
        low = -(high := np.maximum(high, -low))
    scales = ((high - low) / (2**bits - 1)).astype(np.float16).astype(np.float32)
    zeros = np.full(low.shape, 2 ** (bits - 1)) if symmetric else np.rint(-low / scales)
    levels = np.clip(np.rint(weight / scales[:, groups] + zeros[:, groups]), 0, 2**bits - 1)
    return (
        levels,
        torch.tensor(scales).half(),
        zeros,
        (levels - zeros[:, groups]) * scales[:, groups],
    )


def groups_of(weight, size, shuffled):
    groups = np.arange(weight.shape[1]) // (size if size > 0 else weight.shape[1])
    return np.random.default_rng(len(weight)).permutation(groups) if shuffled else groups


def gptq(bits=4, size=64, sym=True, desc_act=False, version="gptq", negative=False):
    def write(weight):
        groups = groups_of(weight, size, desc_act)
        levels, scales, zeros, exact = integers(-weight if negative else weight, bits, groups, sym)
        sign = -1 if negative else 1
        return sign * exact, {
            "qweight": pack(levels, bits).T,
            "qzeros": pack(zeros.T - (version == "gptq"), bits),
            "scales": sign * scales.T,
            "g_idx": torch.tensor(groups).int(),
            "bias": torch.zeros(len(weight)).half(),
        }

    config = {"bits": bits, "group_size": size, "sym": sym, "desc_act": desc_act}
    return write, config | {"quant_method": "gptq", "checkpoint_format": version}


def awq(size=64):
    def interleaved(levels):
        return pack(levels.T.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].reshape(levels.T.shape), 4)

    def write(weight):
        levels, scales, zeros, exact = integers(weight, 4, groups_of(weight, size, False), False)
        return exact, {
            "qweight": interleaved(levels),
            "qzeros": interleaved(zeros),
            "scales": scales.T,
        }

    return write, {"quant_method": "awq", "bits": 4, "group_size": size, "version": "GEMM"}


def compressed_config(layout, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"g": group}}


def compressed_int(bits=4, size=128, symmetric=True, shuffled=False):
    def write(weight):
        groups = groups_of(weight, size, shuffled)
        levels, scales, zeros, exact = integers(weight, bits, groups, symmetric)
        tensors = {"weight_packed": pack(levels, bits), "weight_scale": scales}
        tensors |= {} if symmetric else {"weight_zero_point": pack(zeros.T, bits).T}
        tensors |= {"weight_g_idx": torch.tensor(groups).int()} if shuffled else {}
        return exact, tensors | {"weight_shape": torch.tensor(weight.shape)}

    strategy = {"strategy": "group", "group_size": size} if size > 0 else {"strategy": "channel"}
    kind = {"type": "int", "num_bits": bits, "symmetric": symmetric}
    return write, compressed_config("pack-quantized", **kind, **strategy)


def compressed_fp8(strategy="channel"):
    def write(weight):
        rows, columns = weight.shape
        height, width = {"channel": (1, columns), "tensor": (rows, columns)}.get(strategy, (48, 64))
        tiles = torch.nn.functional.max_pool2d(
            torch.tensor(weight).abs()[None], (height, width), ceil_mode=True
        )[0]
        scales = (tiles / 440).bfloat16()
        spread = scales.float().repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows]
        levels = (torch.tensor(weight) / spread).to(torch.float8_e4m3fn)
        stored = scales.reshape(1) if strategy == "tensor" else scales
        return (levels.float() * spread).numpy(), {"weight": levels, "weight_scale": stored}

    kind = {"type": "float", "num_bits": 8, "strategy": strategy, "block_structure": [48, 64]}
    return write, compressed_config("float-quantized", **kind)


def modelopt(algorithm="FP8", peak=6.0, **settings):
    """`peak` is the calibrated size of inputs, or a function that gives one for a matrix."""

    def write(weight):
        largest = np.abs(weight).max(axis=1 if "CHANNEL" in algorithm else None, keepdims=True)
        if "NVFP4" in algorithm:
            outer, limit = largest / np.float32(6 * 448), 6 * 448
            blocks = weight.reshape(len(weight), -1, 16)
            scales = torch.tensor(np.abs(blocks).max(axis=2) / (6 * outer)).to(torch.float8_e4m3fn)
            spread = (scales.float().numpy() * outer).repeat(16, axis=1)
            levels = (weight / spread).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn)
            codes = torch.tensor(levels.view(np.uint8))
            exact = levels.astype(np.float32) * spread
            tensors = {"weight": codes[:, ::2] + 16 * codes[:, 1::2], "weight_scale": scales}
            tensors["weight_scale_2"] = torch.tensor(outer).squeeze()
        else:
            scales, limit = torch.tensor(largest / np.float32(448)), 448
            levels = (torch.tensor(weight) / scales).to(torch.float8_e4m3fn)
            exact = (levels.float() * scales).numpy()
            tensors = {"weight": levels, "weight_scale": scales.squeeze()}
        if algorithm in ("FP8", "NVFP4"):
            tensors["input_scale"] = torch.tensor(
                (peak(weight) if callable(peak) else peak) / limit
            )
        return exact, tensors

    return write, {"quant_method": "modelopt", "quant_algo": algorithm} | settings


def quantise(folder, model, form, spare=()):
    """Rewrite the checkpoint of `model` in `folder`. Returns the model that it then stands for."""
    (write, config), model = form, copy.deepcopy(model)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for name, layer in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(layer, torch.nn.Linear) and not name.endswith(spare):
            exact, written = write(tensors.pop(f"{name}.weight").numpy())
            layer.weight.copy_(torch.tensor(exact))
            tensors = {f"{name}.{key}": x.contiguous() for key, x in written.items()} | tensors
    for name in [name for name in tensors if ".experts." in name]:  # as Qwen3 MoE names them
        banks, expert, kind, _ = name.rsplit(".", 3)
        exact, written = write(tensors.pop(name).numpy())
        bank = model.get_parameter(f"{banks}.{kind if kind == 'down_proj' else 'gate_up_proj'}")
        bank[int(expert)].split(len(exact))[kind == "up_proj"].copy_(torch.tensor(exact))
        tensors |= {f"{banks}.{expert}.{kind}.{key}": x.contiguous() for key, x in written.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    checkpoints.edit_json(folder / "config.json", quantization_config=config)
    return model
