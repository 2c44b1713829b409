"""What an EAGLE-3 checkpoint is. Its config is often its target's, so its tensors outrank that."""

import re
from collections.abc import Mapping
from typing import Any

from ssdc.checkpoint.heads import list_head_tensors
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import FLOATS, INDEX, Stored, usual_name
from ssdc.errors import BuildError
from ssdc.models import FAMILIES
from ssdc.models.llama import Llama, SlidingLlama
from ssdc.models.qwen import Qwen3

Tensors = Mapping[str, Stored]

FILES = ("model.safetensors", INDEX, "pytorch_model.bin")
_LAYERS: dict[str, type[Llama]] = {"llama": Llama, "qwen3": Qwen3}
_MOST_LAYERS = 64
_IGNORED = ("verifier_norm.weight", "verifier_lm_head.weight")
_FIRST = "model.layers.0."


def list_tensors(source: Source) -> dict[str, Stored]:
    """By the names of a Llama's. The authors call their one layer `midlayer`."""
    tensors = {}
    for name, tensor in list_head_tensors(source, *FILES).items():
        name = re.sub(r"^midlayer\.", "layers.0.", name.removeprefix("model."))
        if "rotary_emb" not in name and name not in _IGNORED:
            tensors[usual_name(name)] = tensor
    return tensors


def refuse_other_versions(source: Source, tensors: Tensors) -> None:
    """Before EAGLE-3, `fc` joined a token to one feature, and the layer had no `hidden_norm`."""
    hidden, joined = _rows(tensors, "fc.weight"), _columns(tensors, "fc.weight")
    if hidden and joined == 2 * hidden and f"{_FIRST}hidden_norm.weight" not in tensors:
        raise BuildError(
            f"{source.name} is an EAGLE-1 or EAGLE-2 head, and ssdc reads only EAGLE-3; choose an "
            "EAGLE-3 head for this target, or a draft model"
        )


def is_quantised(config: Mapping[str, Any], tensors: Tensors) -> bool:
    first = tensors.get(f"{_FIRST}self_attn.q_proj.weight")
    return "quantization_config" in config and not (first and first.stored_as in FLOATS)


def read_layers(document: dict[str, Any], tensors: Tensors, context: int) -> Llama:
    """With no tensors, as in the plan of a head that is still on the hub, the config is trusted."""
    import transformers  # slow to import

    document = {"num_hidden_layers": 1} | document | (_shown(document, tensors) if tensors else {})
    model_type, layers = document.get("model_type", "llama"), document["num_hidden_layers"]
    if model_type not in _LAYERS:
        raise ValueError(f"its layers are {model_type!r}, and ssdc knows {', '.join(_LAYERS)}")
    if layers > _MOST_LAYERS:
        raise ValueError(f"it has more than {_MOST_LAYERS} layers")
    if kinds := document.get("layer_types"):
        document["layer_types"] = kinds = (kinds + kinds[-1:] * layers)[:layers]
    if model_type == "llama" and "sliding_attention" in (kinds or ()):
        return SlidingLlama(transformers.LlamaConfig.from_dict(document), context)
    return _LAYERS[model_type](transformers.CONFIG_MAPPING[model_type].from_dict(document), context)


def _shown(document: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
    """The keys of a config that the tensors settle."""
    head_dim = _rows(tensors, f"{_FIRST}self_attn.q_norm.weight") or document.get("head_dim")
    if not head_dim and document.get("hidden_size") and document.get("num_attention_heads"):
        head_dim = document["hidden_size"] // document["num_attention_heads"]
    queries, keys = (_rows(tensors, f"{_FIRST}self_attn.{x}_proj.weight") for x in "qk")
    sizes = {
        "num_hidden_layers": len(
            {n.split(".")[2] for n in tensors if n.startswith("model.layers.")}
        ),
        "hidden_size": _rows(tensors, "fc.weight"),
        "intermediate_size": _rows(tensors, f"{_FIRST}mlp.up_proj.weight"),
        "head_dim": head_dim,
        "num_attention_heads": head_dim and queries // head_dim,
        "num_key_value_heads": head_dim and keys // head_dim,
    }
    shown: dict[str, Any] = {key: size for key, size in sizes.items() if size}
    shown["attention_bias"] = f"{_FIRST}self_attn.q_proj.bias" in tensors
    shown["mlp_bias"] = f"{_FIRST}mlp.up_proj.bias" in tensors
    if document.get("model_type", "llama") in FAMILIES:
        shown["model_type"] = "qwen3" if f"{_FIRST}self_attn.q_norm.weight" in tensors else "llama"
    return shown


def scored_tokens(config: Mapping[str, Any], tensors: Tensors) -> int | None:
    """The size of its own vocabulary, if it has one."""
    return _rows(tensors, "lm_head.weight") or config.get("draft_vocab_size")


def target_vocabulary(tensors: Tensors) -> int:
    """`t2d` marks each of the target's tokens that the head scores. Without it, this is 0."""
    return _rows(tensors, "t2d")


def tapped_size(tensors: Tensors, taps: int) -> int:
    """The hidden size of the target that it reads, or 0 if the tensors do not show one."""
    size, rest = divmod(_columns(tensors, "fc.weight"), taps)
    return 0 if rest else size


def _rows(tensors: Tensors, name: str) -> int:
    return (*tensors[name].shape, 0)[0] if name in tensors else 0


def _columns(tensors: Tensors, name: str) -> int:
    return (0, *tensors[name].shape)[-1] if name in tensors else 0
