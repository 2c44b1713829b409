"""Model families. Each describes its layers once, in the terms of `Operations`."""

from ssdc.checkpoint.original import read_config
from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError, as_build_error
from ssdc.models.family import Family
from ssdc.models.gemma2 import Gemma2
from ssdc.models.gemma3 import Gemma3
from ssdc.models.gemma4 import Gemma4
from ssdc.models.gemma4_moe import Gemma4Moe
from ssdc.models.granite import Granite, GraniteMoe
from ssdc.models.llama import Llama
from ssdc.models.ministral3 import Ministral3
from ssdc.models.mistral import Mistral
from ssdc.models.mixtral import Mixtral
from ssdc.models.olmo import Olmo2, Olmo3
from ssdc.models.phi3 import Phi3
from ssdc.models.qwen import Qwen2, Qwen3
from ssdc.models.qwen3_5 import Qwen3_5
from ssdc.models.qwen3_5_moe import Qwen3_5Moe
from ssdc.models.qwen3_moe import Qwen3Moe
from ssdc.models.smollm3 import SmolLM3

DEFAULT_CONTEXT = 2048
FAMILIES: dict[str, type[Family]] = {  # by the config's model_type
    "llama": Llama,
    "mistral": Mistral,
    "ministral": Mistral,
    "ministral3": Ministral3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_5_text": Qwen3_5,
    "smollm3": SmolLM3,
    "phi3": Phi3,
    "gemma2": Gemma2,
    "gemma3_text": Gemma3,
    "gemma3": Gemma3,
    "gemma4_text": Gemma4,
    "gemma4_unified_text": Gemma4,
    "granite": Granite,
    "olmo2": Olmo2,
    "olmo3": Olmo3,
    "mixtral": Mixtral,
    "qwen3_moe": Qwen3Moe,
    "qwen3_5_moe_text": Qwen3_5Moe,
    "granitemoe": GraniteMoe,
}
# These also read images or sound, and hand text to the model of their `text_config` as it is.
# Not every such model does: PaliGemma's prompt, for one, attends in both directions.
WRAPPERS = (
    *("llava", "llava_next", "llava_onevision", "mistral3", "idefics3", "smolvlm", "internvl"),
    *("qwen2_audio", "voxtral", "qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_unified"),
)
_MOST_LAYERS = 1024
_GENERATORS = ("ForCausalLM", "ForConditionalGeneration")


def read_model(source: Source, context: int | None = None) -> Family:
    """The model that a checkpoint's config describes. No weights are touched."""
    document = source.read_json("config.json")
    model_type = str(document.get("model_type"))
    family = None if model_type in WRAPPERS else _family(source, "model_type", model_type)
    if document.get("auto_map") and not (family and family.ships_code):
        raise BuildError(
            f"{source.name} has its own code (auto_map in config.json), which ssdc never runs. "
            f"If it is a plain {model_type} model, remove that key from a copy"
        )
    # transformers' validators raise many kinds
    with as_build_error(f"the config of {source.name} cannot be used: ", Exception):
        bare = f"{model_type.replace('_', '')}model"  # saved without its head, which may be tied
        for name in document.get("architectures") or []:
            if not name.endswith(_GENERATORS) and name.lower() != bare:
                raise ValueError(f"architectures has {name}, which is not a causal language model")
        text = document.get("text_config", document)
        # transformers obeys these two in every model.
        if (causal := text.get("is_causal", document.get("is_causal"))) not in (None, True):
            raise ValueError(f"is_causal {causal!r:.60} is not supported")
        by_layer = text.get("per_layer_config", document.get("per_layer_config")) or {}
        # Qwen2.5-1M is an ordinary model up to the length that it was trained at.
        chunked = text.get("dual_chunk_attention_config") or {}
        if context and context > (most := chunked.get("original_max_position_embeddings", context)):
            raise ValueError(f"dual_chunk_attention_config is not supported past {most} tokens")
        layers = text.get("num_hidden_layers")
        if isinstance(layers, int) and layers > _MOST_LAYERS:  # transformers makes lists that long
            raise ValueError(f"num_hidden_layers is {layers}, and the limit is {_MOST_LAYERS}")
        config = read_config(document)
        own = config.get_text_config()
        own.tie_word_embeddings = getattr(config, "tie_word_embeddings", own.tie_word_embeddings)
        family = family or _family(source, "a text_config of model_type", own.model_type)
        if family is Gemma4 and getattr(own, "enable_moe_block", False):  # of the same model_type
            family = Gemma4Moe
        if {key for keys in by_layer.values() for key in keys} - {*family.by_layer}:
            raise ValueError(f"per_layer_config {by_layer!r:.60} is not supported")
        return family(own, context or DEFAULT_CONTEXT)


def _family(source: Source, key: str, model_type: str) -> type[Family]:
    if model_type not in FAMILIES:
        raise BuildError(
            f"{source.name} has {key} {model_type!r}; ssdc knows {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]
