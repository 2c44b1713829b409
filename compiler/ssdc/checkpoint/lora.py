"""A LoRA as peft saves it, and its merging into a model's weights."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.files import list_file
from ssdc.checkpoint.source import ADAPTER_CONFIG, Source
from ssdc.checkpoint.tensors import DTYPES, FLOATS, Stored, usual_name
from ssdc.checkpoint.weights import EMBEDDING, HEAD, NEVER_USED, Rows, Shapes, Weight
from ssdc.errors import BuildError, as_build_error, listing

FILES = ("adapter_model.safetensors", "adapter_model.bin")

_PREFIX = "base_model.model."
_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
# Any other key must be off. Most of these are records, or say only which tensors were saved.
_KNOWN_KEYS = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora"),
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode", "revision"),
    *("base_model_name_or_path", "target_modules", "exclude_modules", "modules_to_save", "bias"),
    *("layers_to_transform", "layers_pattern", "lora_dropout", "fan_in_fan_out", "runtime_config"),
    *("init_lora_weights", "eva_config", "corda_config", "megatron_core", "qalora_group_size"),
    *("ensure_weight_tying", "modules_to_tie", "target_modules_to_tie"),
}
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # which leave the base as it is


@dataclass(frozen=True, eq=False)  # a weight is a key in tables, and arrays have no hash
class _Merged:
    """base + scale * left @ right, and in DoRA each row is then brought to its magnitude."""

    base: Rows
    left: NDArray[Any]  # [rows, rank]
    right: NDArray[Any]  # [rank, columns]
    scale: float
    magnitudes: Stored | None

    def floats(self, start: int, stop: int) -> NDArray[np.float32]:
        # In fp64, so that a row does not depend on which others are read with it.
        block = self.left[start:stop].astype(np.float64) @ self.right.astype(np.float64)
        block = block * self.scale + self.base.floats(start, stop)
        if self.magnitudes:
            lengths = np.linalg.norm(block, axis=1).clip(min=1e-300)  # a row of zeros stays so
            block = block / lengths[:, None] * self.magnitudes.floats(start, stop)[:, None]
        return block.astype(np.float32)


class Lora:
    def __init__(self, source: Source) -> None:
        self._source, self._config = source, source.read_json(ADAPTER_CONFIG)
        with as_build_error(f"the adapter {source.name} cannot be merged: ", ValueError):
            _check_config(self._config)

    @property
    def vocabulary(self) -> int | None:
        """The rows of the embedding that it holds whole, if it does."""
        table = self._tensors[0].get(EMBEDDING)
        return table.shape[0] if table and table.shape else None

    @property
    def unties(self) -> bool:
        """Whether it changes the embedding or the output head, each of which it has apart."""
        return any(name in held for name in (EMBEDDING, HEAD) for held in self._tensors)

    def merge(self, base: Mapping[str, Weight], shapes: Shapes) -> dict[str, Weight]:
        """`shapes` are the adapted model's. No values are read until the result's are."""
        (whole, factors), weights, problems = self._tensors, dict(base), []
        if HEAD in shapes:
            weights.setdefault(HEAD, replace(base[EMBEDDING], name=HEAD))
        for name in sorted({*weights, *whole, *factors}):
            try:
                if name in weights:
                    weights[name] = self._adapt(weights[name], shapes.get(name))
                elif ".experts." in name:
                    raise ValueError(f"{name} is an expert's, and ssdc merges nothing into those")
                elif not NEVER_USED.search(name):
                    raise ValueError(f"the model has no {name}")
            except ValueError as error:
                problems.append(str(error))
        if problems:
            opening = f"the adapter {self._source.name} does not fit the model:"
            raise BuildError(listing(opening, problems))
        return weights

    def _adapt(self, weight: Weight, shape: tuple[int, ...] | None) -> Weight:
        name, shape = weight.name, shape or weight.shape
        whole, parts = (held.get(name) for held in self._tensors)
        if weight.experts:
            if whole or parts:
                raise ValueError(f"{name} is the experts', and ssdc merges nothing into those")
            return weight
        if isinstance(whole, Stored):
            weight = Weight(name, shape, DTYPES[whole.expect(FLOATS, shape).stored_as], whole)
        if weight.shape != shape:
            raise ValueError(f"it changes the vocabulary to {shape[0]} tokens, and lacks {name}")
        if not isinstance(parts, dict):
            return weight
        return replace(weight, dtype=DTYPES["F32"], values=self._merged(weight, parts))

    def _merged(self, weight: Weight, parts: Mapping[str, Stored]) -> _Merged:
        is_table, is_dora = "embedding_A" in parts, bool(self._config.get("use_dora"))
        if is_table and is_dora:
            raise ValueError(f"{weight.name} is an embedding, for which DoRA is not supported")
        kinds = ["embedding_A", "embedding_B"] if is_table else ["A", "B"]
        kinds += ["magnitude_vector"] * is_dora
        if {*parts} != {*kinds} or len(weight.shape) != 2:
            held, needed = (", ".join(f"lora_{k}" for k in sorted(x)) for x in (parts, kinds))
            raise ValueError(f"{weight.name} has {held}, and its config asks for {needed}")
        a, b = parts[kinds[0]], parts[kinds[1]]
        module = a.name.removeprefix(_PREFIX).rpartition(".lora_")[0]
        rank, alpha = (
            self._setting("r", "rank", module),
            self._setting("lora_alpha", "alpha", module),
        )
        outputs, inputs = weight.shape[::-1] if is_table else weight.shape
        right = a.expect(FLOATS, (rank, inputs)).mapped()
        left = b.expect(FLOATS, (outputs, rank)).mapped()
        magnitudes = parts["magnitude_vector"].expect(FLOATS, (outputs,)) if is_dora else None
        scale = alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)
        assert weight.values
        left, right = (right.T, left.T) if is_table else (left, right)
        return _Merged(weight.values, left, right, scale, magnitudes)

    def _setting(self, key: str, pattern: str, module: str) -> Any:
        """That of the first pattern which matches the end of the module's name."""
        for ending, value in (self._config.get(f"{pattern}_pattern") or {}).items():
            if re.fullmatch(rf"(.*\.)?({ending})", module):
                return value
        return self._config.get(key, 8)

    @cached_property
    def _tensors(self) -> tuple[dict[str, Stored], dict[str, dict[str, Stored]]]:
        """By the weight that they are for: those that replace it, and those of its LoRA."""
        if not (path := next(filter(None, map(self._source.find, FILES)), None)):
            raise BuildError(f"the adapter {self._source.name} has no {' or '.join(FILES)}")
        if not (tensors := list_file(path)):
            raise BuildError(f"{path} holds no tensors; save the adapter again")
        whole: dict[str, Stored] = {}
        factors: dict[str, dict[str, Stored]] = {}
        for tensor in tensors:
            name = tensor.name.removeprefix(_PREFIX).replace(".base_layer.", ".")
            if found := _PART.fullmatch(name):
                factors.setdefault(usual_name(f"{found[1]}.weight"), {})[found[2]] = tensor
            elif ".original_module." not in name:  # which peft may write beside the trained copy
                whole[usual_name(name.replace(".modules_to_save.", "."))] = tensor
        return whole, factors


def _check_config(config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type")) != "LORA":
        raise ValueError(f"its peft_type is {kind!r:.40}, and ssdc merges only LORA")
    if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
        raise ValueError(f"its task_type is {task!r:.40}, and not CAUSAL_LM")
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise ValueError(
            f"init_lora_weights {start!r:.40} is not supported, since it may have changed the "
            "base; merge the adapter with peft, or have peft convert it to a plain LoRA"
        )
    if others := sorted(key for key, value in config.items() if value and key not in _KNOWN_KEYS):
        raise ValueError(f"it sets {', '.join(others)}, which ssdc does not implement")
    for key, by_module in (("r", "rank_pattern"), ("lora_alpha", "alpha_pattern")):
        if not isinstance(patterns := config.get(by_module) or {}, dict):
            raise ValueError(f"{by_module} must give a number for each pattern")
        for value in (config.get(key, 8), *patterns.values()):
            if type(value) not in (int, float) or not math.isfinite(value):
                raise ValueError(f"{key} or {by_module} has {value!r:.40}, which is not a number")
            if key == "r" and value < 1:
                raise ValueError(f"r or rank_pattern has {value}, and a rank must be positive")
        for pattern in patterns:
            try:
                re.compile(rf"(.*\.)?({pattern})")
            except re.error as error:
                raise ValueError(f"{by_module} has {pattern!r:.60}: {error.msg}") from error
