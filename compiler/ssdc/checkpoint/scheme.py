"""How a checkpoint says that it was quantised. What ssdc cannot read is refused by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import GPTQ_CONFIG, usual_name
from ssdc.errors import as_build_error

Config = Mapping[str, Any]

NVFP4_BLOCK = 16
STATIC, DYNAMIC = "static", "dynamic"  # a matrix's inputs have a calibrated scale, or each token's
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
    precision: str  # int4, int8, fp8 or nvfp4
    tiles: tuple[tuple[int, int], ...]  # outputs and inputs that share a scale; 0 is all
    symmetric: bool = True
    others: tuple[str, ...] = ()  # what it quantises besides weights
    inputs: str | None = None  # their kind of scale, if they are rounded to the weights' format
    modules: Mapping[str, "Scheme | None"] = field(default_factory=dict)  # exceptions, by pattern

    def of(self, module: str) -> "Scheme | None":
        """None for a module that the config excludes. A pattern also covers what is inside it."""
        parts = module.split(".")
        for outer in (".".join(parts[:count]) for count in range(len(parts), 0, -1)):
            if outer in self.modules:
                return self.modules[outer]
        wild = (own for name, own in self.modules.items() if "*" in name and _covers(name, module))
        return next(wild, self)


def _covers(pattern: str, module: str) -> bool:
    return fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*")


def read_scheme(source: Source) -> Scheme | None:
    place = f"the quantization_config of {source.name}"
    damaged = f"{place} has a missing or damaged entry: ", KeyError, TypeError, AttributeError
    with as_build_error(f"{place} cannot be used: ", ValueError), as_build_error(*damaged):
        if not (found := _find_settings(source)):
            return None
        method = str(found.get("quant_method")).lower()
        method = "modelopt" if method in _MODELOPT_ALIASES else method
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
    modelopt = source.read_json("hf_quant_config.json", optional=True) or found
    if "quant_algo" in modelopt or "quantization" in modelopt:
        return {**modelopt, "quant_method": "modelopt"}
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
    inputs = {_compressed_inputs(group) for group in groups if group.get("weights")}
    others = {
        "activations": any(group.get("input_activations") for group in groups),
        "caches": config.get("kv_cache_scheme"),
    }
    return Scheme(
        method="compressed-tensors",
        precision=max(_one_of("the weights' type", kind, "int4", "int8", "fp8") for kind in kinds),
        tiles=tuple(map(_compressed_tile, weights)),
        symmetric=all(part.get("symmetric", True) for part in weights),
        others=tuple(name for name, used in others.items() if used),
        inputs=inputs.pop() if len(inputs) == 1 else None,
    )


def _compressed_inputs(group: Config) -> str | None:
    weights, inputs = group["weights"], group.get("input_activations") or {}
    are_fp8 = weights["type"] == inputs.get("type") == "float" and inputs["num_bits"] == 8
    if not are_fp8 or weights["strategy"] not in ("tensor", "channel"):
        return None
    kinds = {("tensor", False): STATIC, ("token", True): DYNAMIC}
    return kinds.get((inputs.get("strategy", "tensor"), inputs.get("dynamic", False)))


def _compressed_tile(weights: Config) -> tuple[int, int]:
    strategy = _one_of("strategy", weights["strategy"], "tensor", "channel", "group", "block")
    if strategy == "block":
        outputs, inputs = weights["block_structure"]
        return outputs, inputs
    return int(strategy != "tensor"), weights["group_size"] if strategy == "group" else 0


def _fp8(config: Config) -> Scheme:
    outputs, inputs = config.get("weight_block_size") or (0, 0)
    kind = STATIC if config.get("activation_scheme") == STATIC else DYNAMIC
    scheme = Scheme("fp8", "fp8", ((outputs, inputs),), others=("activations",))
    return scheme if inputs else replace(scheme, inputs=kind)


def _modelopt(config: Config) -> Scheme | None:
    """config.json has the keys of hf_quant_config.json, some under other names."""
    config = config.get("quantization") or config
    if config["quant_algo"] is None:  # only its caches are quantised
        return None
    modules: dict[str, Scheme | None] = {}
    if config["quant_algo"] == _MIXED:
        modules = {name: _algorithm(own) for name, own in config["quantized_layers"].items()}
    kinds = [*filter(None, modules.values())] or [_algorithm(config)]
    modules |= dict.fromkeys(config.get("exclude_modules") or config.get("ignore") or ())
    modules = {usual_name(f"{name}.").removesuffix("."): own for name, own in modules.items()}
    others = {
        "activations": any(kind.inputs for kind in kinds),
        "caches": config.get("kv_cache_quant_algo") or config.get("kv_cache_scheme"),
    }
    return replace(
        max(kinds, key=lambda kind: (bool(kind.inputs), kind.precision == "nvfp4")),
        tiles=tuple(dict.fromkeys(kind.tiles[0] for kind in kinds)),
        others=tuple(name for name, used in others.items() if used),
        modules=modules | ({"*": None} if config["quant_algo"] == _MIXED else {}),
    )


def _algorithm(config: Config) -> Scheme:
    name = _one_of("quant_algo", str(config["quant_algo"]).upper(), *_ALGORITHMS)
    if (scheme := _ALGORITHMS[name]).precision == "nvfp4":
        _one_of("group_size", config.get("group_size") or NVFP4_BLOCK, NVFP4_BLOCK)
    return scheme


def _one_of(key: str, value: Any, *known: Any) -> Any:
    if value not in known:
        raise ValueError(f"{key} is {value!r}, and ssdc reads {', '.join(map(str, known))}")
    return value


def _none_of(config: Config, *keys: str) -> None:
    for key in keys:
        if config.get(key):
            raise ValueError(f"{key} is not supported")


_MIXED = "MIXED_PRECISION"  # each layer names its own algorithm
_MODELOPT_ALIASES = ("modelopt_fp8", "modelopt_fp4", "modelopt_mixed")
_ALGORITHMS = {
    "FP8": Scheme("modelopt", "fp8", ((0, 0),), inputs=STATIC),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme("modelopt", "fp8", ((1, 0),), inputs=DYNAMIC),
    "FP8_PB_WO": Scheme("modelopt", "fp8", ((128, 128),)),
    "NVFP4": Scheme("modelopt", "nvfp4", ((1, NVFP4_BLOCK),), inputs=STATIC),
    "W4A16_NVFP4": Scheme("modelopt", "nvfp4", ((1, NVFP4_BLOCK),)),
}
_METHODS: dict[str, Callable[[Config], Scheme | None]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "modelopt": _modelopt,
}
