"""The target's tokenizer, as transformers would set it up.

That is not always what tokenizer.json says: a tokenizer class has its own normaliser and splitting,
and tokenizer_config.json may add tokens. The runtime has no transformers, so it gets the result.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ssdc.checkpoint.source import TOKENIZER_SETTINGS, Source
from ssdc.errors import BuildError, as_build_error


@dataclass(frozen=True)
class Tokenizer:
    document: str  # a tokenizer.json that needs no other file
    special_tokens: dict[str, str]  # a chat template's variables, such as bos_token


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
        shutil.copyfile(source.require("tokenizer.json"), Path(folder, "tokenizer.json"))
        for name, document in settings.items():
            if document:
                Path(folder, name).write_text(json.dumps(document))
        # transformers and tokenizers raise many kinds
        with as_build_error(f"the tokenizer of {source.name} cannot be loaded: ", Exception):
            if config.get("tokenizer_class"):
                model = transformers.CONFIG_MAPPING[model_type](name_or_path=source.name)
                loaded = transformers.AutoTokenizer.from_pretrained(
                    folder, config=model, trust_remote_code=False
                )
            else:
                loaded = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
            return Tokenizer(loaded.backend_tokenizer.to_str(), dict(loaded.special_tokens_map))
