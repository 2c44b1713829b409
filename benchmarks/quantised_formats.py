"""Checkpoints written by each format's own library, read by ssdc and by that library.

Every matrix must be equal, bit for bit, in the type that the library gives it. Then a CPU bundle is
compared with transformers holding the library's weights. The libraries pin old versions of torch
and transformers, so add them without their dependencies, to an environment of their own:

    pip install '.[test]' accelerate compressed-tensors==0.21.0
    BUILD_CUDA_EXT=0 pip install --no-deps --no-build-isolation auto-gptq==0.7.1 autoawq==0.2.9
    pip install nvidia-modelopt==0.47.0
"""

import copy
import importlib
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
import safetensors.torch
import torch
import transformers

import ssdc
from accuracy import mean_kl
from ssdc.checkpoint.source import FolderSource
from ssdc.checkpoint.weights import open_weights
from ssdc.decoder.probe import TEXT
from ssdc.models import read_model
from ssdc_runtime import Generator

Matrices = dict[str, Any]  # by module, as the library dequantises them

_SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CHAIN = 16  # tokens that a bundle scores in one pass


def _part_of(name: str) -> Any:
    """One module, without its packages' __init__, which import what transformers has dropped."""
    parts = name.split(".")
    for package in (".".join(parts[:n]) for n in range(1, len(parts))):
        if package not in sys.modules and not package.endswith(("nn_modules", "qlinear")):
            spec = importlib.util.find_spec(package)
            if spec is None:
                raise click.ClickException(f"{package} is not installed; see --help")
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def _linears(model: Any) -> dict[str, Any]:
    layers = model.model.layers.named_modules(prefix="model.layers")
    return {name: layer for name, layer in layers if isinstance(layer, torch.nn.Linear)}


def _save(model: Any, folder: Path, packed: dict[str, Any], config: dict[str, Any]) -> None:
    model.save_pretrained(folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for name, parts in packed.items():
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{key}": value.contiguous() for key, value in parts.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    document = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(document | {"quantization_config": config}))


def auto_gptq(model: Any, folder: Path, bits: int, size: int, sym: bool, order: bool) -> Matrices:
    solver = _part_of("auto_gptq.quantization.gptq").GPTQ
    packer = _part_of("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    packed, matrices = {}, {}
    for name, layer in _linears(model).items():
        inputs, gptq = layer.in_features, solver(layer)
        gptq.quantizer.configure(bits, perchannel=True, sym=sym, mse=False)
        gptq.add_batch(torch.randn(1, 2 * inputs, inputs) * torch.rand(inputs), None)
        with mock.patch("torch.cuda.synchronize"):  # which it calls even on a CPU
            found = gptq.fasterquant(group_size=size, actorder=order)
        module = packer(bits, size, inputs, layer.out_features, True)
        module.pack(layer, *found)
        packed[name], matrices[name] = module.state_dict(), module(torch.eye(inputs).half()).T
    config = {"bits": bits, "group_size": size, "sym": sym, "desc_act": order}
    _save(model, folder, packed, transformers.GPTQConfig(**config).to_dict())
    return matrices


def auto_awq(model: Any, folder: Path, size: int) -> Matrices:
    packer = _part_of("awq.modules.linear.gemm").WQLinear_GEMM
    dequantise = _part_of("awq.utils.packing_utils").dequantize_gemm
    packed, matrices = {}, {}
    for name, layer in _linears(model).items():
        low, high = layer.weight.reshape(layer.out_features, -1, size).aminmax(dim=2)
        scales = (high - low) / 15
        zeros = (-low / scales).round().clamp(0, 15)
        spread, shift = (x.repeat_interleave(size, 1) for x in (scales, zeros))
        layer.weight.copy_(
            (((layer.weight / spread).round() + shift).clamp(0, 15) - shift) * spread
        )
        module = packer.from_linear(layer, 4, size, False, scales.T, zeros.T)
        packed[name] = module.state_dict()
        matrices[name] = dequantise(module.qweight, module.qzeros, module.scales, 4, size).T
    config = {"bits": 4, "group_size": size, "version": "gemm", "zero_point": True}
    _save(model, folder, packed, config | {"quant_method": "awq"})
    return matrices


def compressed_tensors(model: Any, folder: Path, preset: str, **changes: Any) -> Matrices:
    library, schemes, scaling = (
        importlib.import_module(f"compressed_tensors{part}")
        for part in ("", ".quantization", ".quantization.utils")
    )
    scheme = schemes.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = weights = scheme.weights.model_copy(update=changes)
    config = schemes.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    schemes.apply_quantization_config(model, config)
    for layer in _linears(model).values():
        rows, columns = layer.weight.shape
        tile = weights.block_structure or (
            rows if weights.strategy == "tensor" else 1,
            weights.group_size or columns,
        )
        low, high = (
            sign * torch.max_pool2d(sign * layer.weight[None].float(), tile, ceil_mode=True)[0]
            for sign in (-1, 1)
        )
        scales, zeros = scaling.calculate_qparams(low, high, weights)
        layer.weight_scale.copy_(scales.reshape(layer.weight_scale.shape))
        if not weights.symmetric:
            layer.weight_zero_point.copy_(zeros)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {name: layer.weight.data for name, layer in _linears(model).items()}


def transformers_fp8(model: Any, folder: Path) -> Matrices:
    library = importlib.import_module("transformers.integrations.finegrained_fp8")
    config = transformers.FineGrainedFP8Config(weight_block_size=(64, 64))
    owner = mock.Mock(quantization_config=config)
    packed, matrices = {}, {}
    for name, layer in _linears(model).items():
        parts = library.Fp8Quantize(owner).convert({f"{name}.weight": [layer.weight]})
        packed[name] = {key.rpartition(".")[2]: value for key, value in parts.items()}
        matrices[name] = library.Fp8Dequantize(owner).convert(packed[name])["weight"]
    _save(model, folder, packed, config.to_dict())
    return matrices


def modelopt(model: Any, folder: Path, preset: str, fp8_attention: bool = False) -> Matrices:
    library, export, stored = (
        importlib.import_module(f"modelopt.torch.{part}")
        for part in ("quantization", "export", "quantization.qtensor")
    )
    config = copy.deepcopy(getattr(library, preset))
    if fp8_attention:
        fp8 = {"num_bits": (4, 3), "axis": None}
        names = (f"*self_attn*{side}_quantizer" for side in ("weight", "input"))
        config["quant_cfg"] += [{"quantizer_name": name, "cfg": fp8} for name in names]
    shapes = {name: layer.weight.shape for name, layer in _linears(model).items()}
    tokens = torch.tensor([transformers.AutoTokenizer.from_pretrained(_SMALL).encode(TEXT)])
    with redirect_stdout(sys.stderr):
        library.quantize(model, config, lambda model: model(tokens))
        export.export_hf_checkpoint(model, export_dir=folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    matrices = {}
    for name, shape in shapes.items():
        levels, scale = tensors[f"{name}.weight"], tensors[f"{name}.weight_scale"]
        if levels.dtype == torch.uint8:
            outer = tensors[f"{name}.weight_scale_2"]
            kind, rest = stored.NVFP4QTensor, {"double_scale": outer, "block_sizes": {-1: 16}}
        elif scale.ndim == 4:
            kind, rest = stored.FP8QTensor, {"block_sizes": {-1: 128, -2: 128}}
            scale = scale[:, 0, :, 0]
        else:
            kind, rest, scale = stored.FP8QTensor, {}, scale.reshape(-1, 1)
        matrices[name] = kind(shape, torch.float32, levels).dequantize(scale=scale, **rest)
    return matrices


WRITERS: dict[str, Callable[[Any, Path], Matrices]] = {
    "gptq": partial(auto_gptq, bits=4, size=64, sym=True, order=False),
    "gptq-ordered": partial(auto_gptq, bits=4, size=128, sym=True, order=True),
    "gptq-zeros": partial(auto_gptq, bits=4, size=32, sym=False, order=True),
    "gptq-int8": partial(auto_gptq, bits=8, size=-1, sym=False, order=False),
    "awq": partial(auto_awq, size=64),
    "w4a16": partial(compressed_tensors, preset="W4A16", group_size=64),
    "w4a16-zeros": partial(compressed_tensors, preset="W4A16_ASYM", group_size=64),
    "w8a16": partial(compressed_tensors, preset="W8A16", strategy="channel", group_size=None),
    "w8a8": partial(compressed_tensors, preset="W8A8"),
    "fp8-tensor": partial(compressed_tensors, preset="FP8"),
    "fp8-dynamic": partial(compressed_tensors, preset="FP8_DYNAMIC"),
    "fp8-block": partial(compressed_tensors, preset="FP8_BLOCK"),
    "fp8-transformers": transformers_fp8,
    "modelopt-fp8": partial(modelopt, preset="FP8_DEFAULT_CFG"),
    "modelopt-fp8-rows": partial(modelopt, preset="FP8_PER_CHANNEL_PER_TOKEN_CFG"),
    "modelopt-fp8-block": partial(modelopt, preset="FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"),
    "modelopt-nvfp4": partial(modelopt, preset="NVFP4_DEFAULT_CFG"),
    "modelopt-nvfp4-weights": partial(modelopt, preset="W4A16_NVFP4_CFG"),
    "modelopt-mixed": partial(modelopt, preset="NVFP4_DEFAULT_CFG", fp8_attention=True),
}


def compare(model: Any, writer: Callable[[Any, Path], Matrices], folder: Path) -> dict[str, Any]:
    matrices = writer(copy.deepcopy(model), folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_SMALL)
    tokenizer.save_pretrained(folder)
    source = FolderSource(folder)
    weights = open_weights(source, read_model(source).tensor_shapes(), {})
    reference, different = copy.deepcopy(model).float(), 0
    for name, theirs in matrices.items():
        read = torch.tensor(np.concatenate(list(weights[f"{name}.weight"].blocks())))
        different += int((read.to(theirs.dtype) != theirs).sum())
        reference.get_submodule(name).weight.copy_(theirs)

    (folder / "recipe.yaml").write_text("target: .\ncontext: 128\nplatform: cpu\n")
    generator = Generator(ssdc.build(folder / "recipe.yaml", folder / "bundle"))
    tokens = tokenizer.encode(TEXT)
    ours = [
        generator.logits(tokens[: start + 1], tokens[start + 1 : start + _CHAIN])
        for start in range(0, len(tokens), _CHAIN)
    ]
    kl = mean_kl([reference(torch.tensor([tokens])).logits[0].numpy()], [np.concatenate(ours)])
    return {"values": sum(map(torch.numel, matrices.values())), "different": different, "kl": kl}


@click.command(help=f"\b\n{__doc__}".replace("\n\n", "\n\n\b\n"))
@click.argument("formats", nargs=-1, type=click.Choice(list(WRITERS)))
@click.option("--layers", default=1, show_default=True, help=f"Of {_SMALL}, which has 30.")
def main(formats: tuple[str, ...], layers: int) -> None:
    transformers.logging.set_verbosity_error()  # it lists the layers that are left out
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        _SMALL, dtype=torch.float16, num_hidden_layers=layers
    )
    failed = False
    for name in formats or WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            result = compare(model, WRITERS[name], Path(folder))
        click.echo(json.dumps({"format": name} | result))
        failed |= result["different"] > 0
    sys.exit(failed)


if __name__ == "__main__":
    main()
