"""Loading a checkpoint as transformers does: its config, or all to compare with or to train on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_UPGRADE = "run `pip install -U transformers`"


def read_config(document: Mapping[str, Any]) -> Any:
    """transformers' config for a config.json whose `model_type` ssdc knows."""
    import transformers  # slow to import, and an up-to-date bundle never needs it

    too_old = f"transformers {transformers.__version__} is too old for {{}}: {_UPGRADE}".format
    if (model_type := document["model_type"]) not in transformers.CONFIG_MAPPING:
        raise ValueError(too_old(model_type))
    config = transformers.CONFIG_MAPPING[model_type].from_dict(document)
    if (kept := getattr(config.get_text_config(), "per_layer_config", None)) and type(kept) is dict:
        raise ValueError(too_old("per_layer_config"))  # it keeps an unknown key as it is
    return config


def load_original(model: str | Path, revision: str | None = None, **settings: Any) -> Any:
    """What `from_pretrained` returns. It runs no code of the checkpoint's, and opens no pickle."""
    import transformers  # slow to import

    found = {"revision": revision, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(model, **found)
    is_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    loader = transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForMultimodalLM
    return loader.from_pretrained(model, use_safetensors=True, **found, **settings)
