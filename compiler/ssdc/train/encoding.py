"""Prompts to tokens, as the runtime will do it."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from ssdc.bench.prompts import encode_prompt
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.text import read_text_settings
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc_runtime.bundle import TOKENIZER
from ssdc_runtime.text.tokenizer import Tokenizer


class Encoding:
    def __init__(self, source: Source) -> None:
        tokenizer = read_tokenizer(source)
        text = read_text_settings(source, tokenizer.special_tokens)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, TOKENIZER).write_text(tokenizer.document, encoding="utf-8")
            self._tokenizer = Tokenizer(Path(folder), asdict(text))
        self.end_tokens = text.end_tokens

    def encode(self, prompt: str) -> list[int]:
        return encode_prompt(self._tokenizer, prompt)
