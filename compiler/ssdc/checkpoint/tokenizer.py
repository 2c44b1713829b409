"""The target's tokenizer, as transformers would set it up.

That is not always what tokenizer.json says: a tokenizer class has its own normaliser and splitting,
and tokenizer_config.json may add tokens. The runtime has no transformers, so it gets the result.
"""

import json
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ssdc.checkpoint.source import TOKENIZER_SETTINGS, Source
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime.bundle import TOKENIZER
from ssdc_runtime.text.round_trip import lost_texts, refuse_lost_spaces
from ssdc_runtime.text.tokenizer import Tokenizer as RuntimeTokenizer
from ssdc_runtime.textfile import read_text


@dataclass(frozen=True)
class Tokenizer:
    document: str  # a tokenizer.json that needs no other file
    special_tokens: dict[str, str]  # a chat template's variables, such as bos_token
    end_token: int | None  # the id of its eos_token


def read_tokenizer(source: Source) -> Tokenizer:
    import transformers  # slow to import

    model_type = source.read_json("config.json")["model_type"]
    settings = {name: source.read_json(name, optional=True) for name in TOKENIZER_SETTINGS}
    config = settings["tokenizer_config.json"]
    if config.get("split_special_tokens"):
        raise BuildError(
            f"the tokenizer of {source.name} has split_special_tokens, which is not supported"
        )
    # transformers sees a folder of data alone, so it can neither fetch nor import anything.
    for key in [key for key in config if key == "auto_map" or key.endswith(("_file", "_files"))]:
        del config[key]
    with tempfile.TemporaryDirectory() as folder:
        text = read_text(source.require("tokenizer.json"))
        Path(folder, "tokenizer.json").write_text(text, encoding="utf-8")
        for name, document in settings.items():
            if document:
                Path(folder, name).write_text(json.dumps(document))
        # transformers and tokenizers raise many kinds
        with as_build_error(f"the tokenizer of {source.name} cannot be loaded: ", Exception):
            loaded = None
            if config.get("tokenizer_class"):
                model = transformers.CONFIG_MAPPING[model_type](name_or_path=source.name)
                loaded = transformers.AutoTokenizer.from_pretrained(
                    folder, config=model, trust_remote_code=False
                )
            # A class puts its own splitting on the file's vocabulary, even on one of another kind.
            # transformers 5.13 does so to a byte-level one that is labelled LlamaTokenizerFast.
            if loaded is None or _losses(loaded):
                as_written = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
                if loaded is None or _losses(as_written) < _losses(loaded):
                    loaded = as_written
            backend = _whole_texts(loaded)
    refuse_lost_spaces(backend, source.name, "its tokenizer.json needs ByteLevel steps")
    if lost := lost_texts(backend):
        text, back = next(iter(lost.items()))
        warnings.warn(f"the tokenizer of {source.name} turns {text!r} into {back!r}", stacklevel=1)
    return Tokenizer(backend.to_str(), dict(loaded.special_tokens_map), loaded.eos_token_id)


def runtime_tokenizer(
    document: str, manifest: Mapping[str, Any], now: datetime | None = None
) -> RuntimeTokenizer:
    """As a bundle with this tokenizer.json would load it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, TOKENIZER).write_text(document, encoding="utf-8")
        return RuntimeTokenizer(Path(folder), manifest, now)


def _losses(loaded: Any) -> int:
    return len(lost_texts(_whole_texts(loaded)))


def _whole_texts(loaded: Any) -> Any:
    """Its `tokenizers.Tokenizer`, without the truncation and padding that training left on."""
    loaded.backend_tokenizer.no_truncation()
    loaded.backend_tokenizer.no_padding()
    return loaded.backend_tokenizer
