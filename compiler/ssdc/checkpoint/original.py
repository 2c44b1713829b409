"""Loading a checkpoint as transformers does: its config, or all to compare with or to train on."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc.checkpoint.files import fetch_files, is_pickled
from ssdc.checkpoint.lora import Lora
from ssdc.checkpoint.source import ADAPTER_CONFIG, open_source
from ssdc.errors import BuildError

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
    """What `from_pretrained` returns. It runs no code of the checkpoint's."""
    import transformers  # slow to import

    source = open_source(str(model), Path(), revision)
    with tempfile.TemporaryDirectory() as view:
        if source.has(ADAPTER_CONFIG):  # which transformers would apply unasked
            fetch_files(source)
            for path in source.require("config.json").parent.iterdir():
                if path.name != ADAPTER_CONFIG:
                    Path(view, path.name).symlink_to(path.absolute())
            model, revision = view, None
        found = {"revision": revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(model, **found)
        is_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind = (
            transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForMultimodalLM
        )
        # Left to choose, transformers would ask the hub to convert PyTorch files.
        files = {"use_safetensors": not is_pickled(source), "weights_only": True}
        return kind.from_pretrained(model, **files, **found, **settings)


def add_adapter(model: Any, adapter: str, revision: str | None) -> Any:
    """The model with an adapter beside its weights, as it was trained."""
    try:
        import peft
    except ImportError as error:
        raise BuildError("--reference needs peft for an adapter: run `pip install peft`") from error
    source = open_source(adapter, Path(), revision)
    if rows := Lora(source).vocabulary:
        model.resize_token_embeddings(rows, mean_resizing=False)
    return peft.PeftModel.from_pretrained(model, str(source.require(ADAPTER_CONFIG).parent))
