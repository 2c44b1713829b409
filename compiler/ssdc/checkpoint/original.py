"""Loading a checkpoint as transformers does, to compare with or to train on."""

from pathlib import Path
from typing import Any


def load_original(model: str | Path, revision: str | None = None, **settings: Any) -> Any:
    """What `from_pretrained` returns. It runs no code of the checkpoint's, and opens no pickle."""
    import transformers  # slow to import

    found = {"revision": revision, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(model, **found)
    is_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    loader = transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForMultimodalLM
    return loader.from_pretrained(model, use_safetensors=True, **found, **settings)
