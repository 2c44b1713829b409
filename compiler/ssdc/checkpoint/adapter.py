"""A checkpoint as an adapter changes it: its config, its tokenizer and its chat template."""

import warnings
from pathlib import Path
from typing import Any

from ssdc.checkpoint.lora import Lora
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import ADAPTER_CONFIG, TEMPLATE_FILES, TOKENIZER_SETTINGS, Source
from ssdc.errors import BuildError

_SAVED_TOGETHER = {*TOKENIZER_SETTINGS, *TEMPLATE_FILES}
_TEXT_FILES = {*_SAVED_TOGETHER, "tokenizer.json", "generation_config.json"}


class AdaptedSource(Source):
    def __init__(self, base: Source, adapter: Source, named: Source) -> None:
        """`named` is whichever of the two is the recipe's `model`."""
        self.name, self.is_path = named.name, named.is_path
        self.base, self.adapter, self.lora = base, adapter, Lora(adapter)
        if scheme := read_scheme(base):
            raise BuildError(
                f"{base.name} is a {scheme.method} checkpoint, into which no adapter can be merged"
            )

    def identity(self) -> str:
        return f"{self.base.identity()}+{self.adapter.identity()}"

    def origin(self) -> dict[str, str | None]:
        own = {"adapter": self.adapter.name, "adapter_revision": self.adapter.revision}
        return self.base.origin() | {"revision": self.base.revision} | own

    def has(self, filename: str) -> bool:
        return self._holder(filename).has(filename)

    def is_local(self, filename: str) -> bool:
        return self._holder(filename).is_local(filename)

    def download_bytes(self, weight_bytes: int) -> int:
        return self.base.download_bytes(weight_bytes)

    def read_json(self, filename: str, *, optional: bool = False) -> dict[str, Any]:
        document = self._holder(filename).read_json(filename, optional=optional)
        if filename == "config.json":
            text = document.get("text_config") or document
            if self.lora.vocabulary:
                text["vocab_size"] = self.lora.vocabulary
            if self.lora.unties:
                document["tie_word_embeddings"] = text["tie_word_embeddings"] = False
        return document

    def _locate(self, filename: str) -> Path | None:
        return self._holder(filename).find(filename)

    def _holder(self, filename: str) -> Source:
        """A tokenizer that was saved with the adapter is the one that it was trained with."""
        if filename in _SAVED_TOGETHER and self.adapter.has("tokenizer_config.json"):
            return self.adapter
        return self.adapter if filename in _TEXT_FILES and self.adapter.has(filename) else self.base


def warn_of_unused_adapter(source: Source) -> None:
    if source.has(ADAPTER_CONFIG):
        warnings.warn(
            f"{source.name} has an adapter ({ADAPTER_CONFIG}) beside its weights, which ssdc does "
            "not apply; name it as the recipe's `adapter`, if they do not hold it already",
            stacklevel=1,
        )
