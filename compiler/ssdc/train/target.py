"""The target under transformers: its hidden states, token by token."""

import inspect
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ssdc.bench.prompts import encode_prompt
from ssdc.checkpoint.adapter import AdaptedSource
from ssdc.checkpoint.files import PackedSource, fetch_files
from ssdc.checkpoint.original import load_original
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.text import read_text_settings
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc.errors import BuildError, as_build_error
from ssdc.models import read_model
from ssdc.train import int8
from ssdc_runtime.bundle import TOKENIZER
from ssdc_runtime.text.tokenizer import Tokenizer

_ATTENTION = "ssdc_grouped"
_PREFILL_TOKENS = 1024  # in one pass, over all rows


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise BuildError(f"the device is {name!r}, and must be auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise BuildError(
            f"there is no device {name}: torch {torch.__version__} finds {count} CUDA devices"
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


class Target:
    def __init__(self, source: Source, device: torch.device, *, quantised: bool) -> None:
        family = read_model(source)  # refuses what no bundle could be built from
        if (size := family.dimensions).recurrent or not family.can_fuse:
            raise BuildError(
                f"training cannot run {source.name}, which has recurrent layers, shared caches or "
                "capped scores; draft with its own MTP head or assistant, or with a smaller model"
            )
        if scheme := read_scheme(source):
            raise BuildError(
                f"{source.name} is a {scheme.method} checkpoint, which training cannot run; train "
                "on the model that it was made from, and use those heads with either"
            )
        if isinstance(source, PackedSource):
            raise BuildError(
                f"{source.name} is a GGUF file, which training cannot run; train on the model that "
                "it was made from, and use those heads with either"
            )
        if isinstance(source, AdaptedSource):
            raise BuildError(
                f"training cannot apply the adapter {source.adapter.name}; train on its base, or "
                "on the model that peft's merge_and_unload gives, and use those heads with either"
            )
        tokenizer = read_tokenizer(source)
        text = read_text_settings(
            source, tokenizer.special_tokens, tokenizer.end_token, size.vocabulary
        )
        with tempfile.TemporaryDirectory() as folder:  # to encode prompts as the runtime will
            Path(folder, TOKENIZER).write_text(tokenizer.document, encoding="utf-8")
            self.encode = partial(encode_prompt, Tokenizer(Path(folder), asdict(text)))
        fetch_files(source)
        transformers.AttentionInterface.register(_ATTENTION, _attend)
        transformers.AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        dtype = torch.float32
        if device.type == "cuda":
            dtype = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
        # transformers and safetensors raise many kinds
        with as_build_error(f"transformers cannot load {source.name}: ", Exception):
            model, report = load_original(
                source.require("config.json").parent,
                dtype=dtype,
                attn_implementation=_ATTENTION,
                output_loading_info=True,
                local_files_only=True,
            )
        if missing := sorted(report["missing_keys"]):  # transformers would make them random
            raise BuildError(f"the weights of {source.name} lack {', '.join(missing[:3])}")
        model.requires_grad_(False).to(device)
        self.device = device
        self.end_tokens = torch.tensor(text.end_tokens, dtype=torch.long, device=device)
        self.positions: int = model.config.get_text_config().max_position_embeddings
        self.output_head = model.get_output_embeddings().weight  # [vocabulary, hidden]
        self._decoder = model.base_model
        self._head = torch.nn.Sequential(model.get_output_embeddings())
        if quantised and int8.is_fast(device):
            int8.quantise(self._decoder)
            int8.quantise(self._head)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        return self._head(states).float()

    def start(self, prompts: Sequence[Sequence[int]], room: int) -> "Batch":
        """Read the prompts, leaving room for that many more tokens after each."""
        return Batch(self._decoder, prompts, room, self.device)


class Batch:
    """Sequences that grow together. `states` is each one's last hidden state, [rows, hidden]."""

    def __init__(
        self, decoder: Any, prompts: Sequence[Sequence[int]], room: int, device: torch.device
    ) -> None:
        width = max(map(len, prompts))
        padded = torch.tensor([[-1] * (width - len(p)) + list(p) for p in prompts], device=device)
        self._cache = transformers.Cache(layer_class_to_replicate=partial(_Layer, width + room))
        # Later releases of transformers 5 rename the argument.
        renamed = "cache" in inspect.signature(decoder.forward).parameters
        self._decoder = partial(decoder, **{"cache" if renamed else "past_key_values": self._cache})
        self._mask = padded[:, :0] >= 0
        for chunk in padded.split(max(1, _PREFILL_TOKENS // len(prompts)), dim=1):
            self.append(chunk)

    def append(self, tokens: torch.Tensor) -> None:
        """`tokens` is [rows, count], and -1 is padding."""
        self._mask = torch.cat([self._mask, tokens >= 0], dim=1)
        positions = self._mask.cumsum(1)[:, -tokens.shape[1] :] - 1
        self.states = self._decoder(
            input_ids=tokens.clamp(min=0),
            attention_mask=self._mask,
            position_ids=positions.clamp(min=0),
            use_cache=True,
        ).last_hidden_state[:, -1]

    def select(self, rows: torch.Tensor) -> None:
        """Go on with these rows, which may repeat."""
        self._cache.batch_select_indices(rows)
        self._mask, self.states = self._mask[rows], self.states[rows]


class _Layer(transformers.cache_utils.DynamicLayer):  # type: ignore[misc]
    """Grows in place. The dynamic cache copies itself at each token; the static attends to all."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._rooms: list[torch.Tensor] = []  # keys and values, [rows, heads, capacity, size]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        start = self.get_seq_length()
        if not self._rooms:
            self.lazy_initialization(keys, values)
            self._rooms = [
                x.new_empty(*x.shape[:2], self._capacity, x.shape[3]) for x in (keys, values)
            ]
        stop = start + keys.shape[2]
        for room, new in zip(self._rooms, (keys, values), strict=True):
            room[:, :, start:stop] = new
        self.keys, self.values = (room[:, :, :stop] for room in self._rooms)
        return self.keys, self.values

    def batch_select_indices(self, rows: torch.Tensor) -> None:
        keys, values = self.keys[rows], self.values[rows]
        self._rooms, self.is_initialized = [], False
        self.update(keys, values)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **more: Any
) -> Any:
    """Given a mask, transformers copies the cache for each query head. One token needs no copy."""
    rows, heads, count, size = query.shape
    if count > 1:
        return sdpa_attention_forward(module, query, key, value, mask, **more)
    grouped = query.reshape(rows, key.shape[1], -1, size)
    mixed = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, mask, scale=more.get("scaling")
    )
    return mixed.reshape(rows, 1, heads, -1), None
