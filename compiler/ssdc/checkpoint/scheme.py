"""How a checkpoint says that it was quantised. What ssdc cannot read is refused by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import GPTQ_CONFIG
from ssdc.errors import as_build_error

Config = Mapping[str, Any]

_COMPRESSED_FORMATS = (
    "pack-quantized",
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "mixed-precision",
)


@dataclass(frozen=True)
class Scheme:
    """What the config promises. Layers may differ, so each matrix is read by its own tensors."""

    method: str
    precision: str  # int4, int8 or fp8
    tiles: tuple[tuple[int, int], ...]  # outputs and inputs that share a scale; 0 is all
    symmetric: bool = True
    unused: tuple[str, ...] = ()  # what else it quantises, which ssdc does not


def read_scheme(source: Source) -> Scheme | None:
    place = f"the quantization_config of {source.name}"
    damaged = f"{place} has a missing or damaged entry: ", KeyError, TypeError, AttributeError
    with as_build_error(f"{place} cannot be used: ", ValueError), as_build_error(*damaged):
        if not (found := _find_settings(source)):
            return None
        method = str(found.get("quant_method")).lower()
        return _METHODS[_one_of("quant_method", method, *_METHODS)](found)


def _find_settings(source: Source) -> Config | None:
    """Wherever a library puts them, so that a refusal comes before the weights are fetched."""
    config = source.read_json("config.json")
    found: Config = config.get("quantization_config") or config.get("compression_config") or {}
    if "quant_method" in found:
        return found
    if isinstance(mlx := config.get("quantization"), dict) and "bits" in mlx:
        return {"quant_method": "mlx"}
    if found.get("load_in_4bit") or found.get("load_in_8bit"):
        return {"quant_method": "bitsandbytes"}
    if gptq := source.read_json(GPTQ_CONFIG, optional=True):
        return {"quant_method": "gptq", **gptq, **found}
    if "w_bit" in (awq := source.read_json("quant_config.json", optional=True)):
        renamed = {"bits": awq["w_bit"], "group_size": awq["q_group_size"]}
        return {"quant_method": "awq"} | renamed | awq
    modelopt = source.read_json("hf_quant_config.json", optional=True).get("quantization") or {}
    if algorithm := modelopt.get("quant_algo"):
        return {"quant_method": f"modelopt {algorithm}"}
    return found


def _gptq(config: Config) -> Scheme:
    named = "marlin" if config.get("is_marlin_format") else config.get("checkpoint_format")
    layout = _one_of("checkpoint_format", named or config.get("format", "gptq"), "gptq", "gptq_v2")
    _none_of(config, "adapter", "rotation")
    overrides = [override for override in (config.get("dynamic") or {}).values() if override]
    sizes = [part.get("group_size", config["group_size"]) for part in (config, *overrides)]
    return Scheme(
        method=layout,
        precision=f"int{_one_of('bits', config['bits'], 4, 8)}",
        tiles=tuple((1, max(size, 0)) for size in sizes),
        symmetric=config.get("sym", True),
    )


def _awq(config: Config) -> Scheme:
    _one_of("version", str(config.get("version") or config.get("format", "gemm")).lower(), "gemm")
    if config.get("backend") == "llm-awq":
        raise ValueError("backend is 'llm-awq', and ssdc reads the layout of AutoAWQ")
    _one_of("bits", config["bits"], 4)
    return Scheme("awq", "int4", ((1, max(config["group_size"], 0)),), symmetric=False)


def _compressed_tensors(config: Config) -> Scheme:
    _one_of("format", config.get("format"), *_COMPRESSED_FORMATS)
    sparsity = config.get("sparsity_config") or {}
    _one_of("sparsity_config.format", sparsity.get("format", "dense"), "dense")
    _none_of(config, "transform_config")
    groups = list(config["config_groups"].values())
    weights = [group["weights"] for group in groups if group.get("weights")]
    if not weights:
        raise ValueError("none of its config_groups quantises weights")
    for group in groups:
        _one_of("format", group.get("format") or config["format"], *_COMPRESSED_FORMATS)
    kinds = [f"{part['type'].replace('float', 'fp')}{part['num_bits']}" for part in weights]
    unused = {
        "activations": any(group.get("input_activations") for group in groups),
        "caches": config.get("kv_cache_scheme"),
    }
    return Scheme(
        method="compressed-tensors",
        precision=max(_one_of("the weights' type", kind, "int4", "int8", "fp8") for kind in kinds),
        tiles=tuple(map(_compressed_tile, weights)),
        symmetric=all(part.get("symmetric", True) for part in weights),
        unused=tuple(name for name, used in unused.items() if used),
    )


def _compressed_tile(weights: Config) -> tuple[int, int]:
    strategy = _one_of("strategy", weights["strategy"], "tensor", "channel", "group", "block")
    if strategy == "block":
        outputs, inputs = weights["block_structure"]
        return outputs, inputs
    return int(strategy != "tensor"), weights["group_size"] if strategy == "group" else 0


def _fp8(config: Config) -> Scheme:
    outputs, inputs = config.get("weight_block_size") or (0, 0)
    return Scheme("fp8", "fp8", ((outputs, inputs),), unused=("activations",))


def _one_of(key: str, value: Any, *known: Any) -> Any:
    if value not in known:
        raise ValueError(f"{key} is {value!r}, and ssdc reads {', '.join(map(str, known))}")
    return value


def _none_of(config: Config, *keys: str) -> None:
    for key in keys:
        if config.get(key):
            raise ValueError(f"{key} is not supported")


_METHODS: dict[str, Callable[[Config], Scheme]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
}
