"""What a DFlash checkpoint's config says, in its authors' layout or in that of `speculators`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pydantic

from ssdc.errors import describe_problems
from ssdc.models.family import Attention
from ssdc.models.qwen import Qwen3

Config = Mapping[str, Any]

_MOST_LAYERS, _LARGEST_BLOCK = 64, 32
_NAMING = ("speculators_model_type", "architectures", "projector_type")


class Section(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    """The types of the keys that are read here, at whichever level of the config they stand."""

    dflash_config: "Section | None" = None
    transformer_layer_config: "Section | None" = None
    num_hidden_layers: int = pydantic.Field(1, ge=1, le=_MOST_LAYERS)
    num_target_layers: int = 0
    layer_types: list[str] | None = None
    target_layer_ids: list[int] | None = None
    aux_hidden_state_layer_ids: list[int] | None = None
    input_embedding_scale: float | None = None
    output_multiplier: float | None = None
    final_logit_softcapping: float | None = None
    markov_rank: int | None = None
    sample_from_anchor: bool | None = None
    sliding_window_non_causal: bool | None = None
    is_causal: bool | None = None


class BlockLayers(Qwen3):
    """A block's tokens see one another, unless the layer is causal."""

    def __init__(self, config: Any, context: int, causal: bool | None) -> None:
        self._causal = causal  # None: only the layers with a sliding window are
        super().__init__(config, context)

    def mixer(self, index: int) -> Attention:
        own = super().mixer(index)
        assert isinstance(own, Attention)
        is_causal = bool(own.sliding) if self._causal is None else self._causal
        return replace(own, sees_ahead=not is_causal)


@dataclass(frozen=True)
class Settings:
    layers: BlockLayers
    taps: tuple[int, ...]  # the layers whose inputs `fc` reads, in its order
    block: int
    levels: int  # the block's last tokens, which predict
    mask: int
    scored: int  # tokens of its own output matrix
    embedding_scale: float
    logit_scale: float
    logit_cap: float


def describes(config: Config) -> str:
    """The algorithm that it names, in lower case, among other words."""
    return " ".join(str(config.get(key)) for key in _NAMING).lower()


def read_settings(config: Config, target_layers: int, context: int) -> Settings:
    try:
        Section.model_validate(config)
    except pydantic.ValidationError as error:
        raise ValueError(describe_problems(error)) from error
    keys = {**config, **(config.get("dflash_config") or {})}
    is_dspark = _refuse_further_heads(keys)
    is_theirs = "speculators_model_type" in keys
    layers = _read_layers(keys.get("transformer_layer_config") or config, keys, context)
    size, block = layers.dimensions, keys.get("block_size", 8 if is_theirs else 16)
    if not _is_whole(block, 2, _LARGEST_BLOCK):
        raise ValueError(f"block_size is {block!r}, and must be from 2 to {_LARGEST_BLOCK}")
    if any(0 < (size.attention(n).sliding or 0) < block for n in range(size.layers)):
        raise ValueError(f"sliding_window is shorter than its block of {block} tokens")
    if not _is_whole(mask := keys.get("mask_token_id"), 0, size.vocabulary - 1):
        raise ValueError(f"mask_token_id is {mask!r}, and must be an id below {size.vocabulary}")
    if not _is_whole(scored := keys.get("draft_vocab_size", size.vocabulary), 1, size.vocabulary):
        raise ValueError(f"draft_vocab_size is {scored!r}, and must be from 1 to {size.vocabulary}")
    return Settings(
        layers=layers,
        taps=_read_taps(keys, target_layers, size.layers),
        block=block,
        levels=block if keys.get("sample_from_anchor", is_dspark) else block - 1,
        mask=keys["mask_token_id"],
        scored=scored,
        embedding_scale=float(keys.get("input_embedding_scale") or 1),
        logit_scale=float(keys.get("output_multiplier") or 1),
        logit_cap=max(0.0, float(keys.get("final_logit_softcapping") or 0)),
    )


def _is_whole(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def _refuse_further_heads(keys: Config) -> bool:
    """Returns whether it is a DSpark that is a DFlash in all but name."""
    if "dflash2" in describes(keys) or "selector_rank" in keys:
        raise ValueError("it is a DFlash2, whose convolutions and selector are not supported")
    is_dspark = "dspark" in describes(keys)
    if keys.get("markov_rank", is_dspark):
        raise ValueError(
            "it is a DSpark with a Markov head, which is not supported; choose a DFlash head"
        )
    return is_dspark


def _read_layers(document: Config, keys: Config, context: int) -> BlockLayers:
    """They are Qwen3's, whatever type the config has kept from the target's."""
    import transformers  # slow to import

    own = {**document, "model_type": "qwen3"}
    if "sliding_attention" in (own.get("layer_types") or ()):
        own["use_sliding_window"] = True
    causal = False if keys.get("sliding_window_non_causal") else document.get("is_causal")
    return BlockLayers(transformers.Qwen3Config.from_dict(own), context, causal)


def _read_taps(keys: Config, layers: int, own_layers: int) -> tuple[int, ...]:
    """The authors number a layer's output, and `speculators` its input."""
    if (stated := keys.get("num_target_layers", layers)) != layers:
        raise ValueError(f"it is for a target of {stated} layers, and this one has {layers}")
    spread = [round(1 + n * (layers - 4) / max(1, own_layers - 1)) for n in range(own_layers)]
    outputs = keys.get("target_layer_ids") or (spread if own_layers > 1 else [layers // 2])
    taps = tuple(keys.get("aux_hidden_state_layer_ids") or [layer + 1 for layer in outputs])
    if len({*taps}) < len(taps) or not {*taps} <= {*range(layers + 1)}:
        raise ValueError(
            f"it reads the inputs of the layers {list(taps)}, and the target has {layers} layers"
        )
    return taps
