"""A checkpoint's generation settings. Each key is applied, cannot matter, or is warned of."""

import warnings
from typing import Any, cast

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError, as_build_error
from ssdc_runtime.options import Options, check_options

MOST_TOKENS = 1 << 24  # the largest id, or top_k, that a manifest holds
_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_FILTERS = ("temperature", "top_k", "top_p", "min_p")  # which apply only with do_sample
# A request with no max_tokens runs to an end token or a full context, whatever the model.
_LENGTHS = ("max_new_tokens", "max_length", "max_tokens")
# The value at which a key changes nothing, besides 0, false and empty.
_NEUTRAL = {
    "temperature": 1,
    "top_k": 50,  # transformers' default, which older checkpoints spell out
    "top_p": 1,
    "typical_p": 1,
    "max_length": 20,  # likewise
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "length_penalty": 1,
    "encoder_repetition_penalty": 1,
    "guidance_scale": 1,
}
# Records, and keys for how transformers computes or returns an answer, and not for which answer.
# One that ends in _ stands for all that begin so.
_NO_EFFECT = (
    *("transformers_version", "bos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "low_memory"),
    *("compile_config", "disable_compile", "continuous_batching_config", "prefill_chunk_size"),
    *("return_dict_in_generate", "output_", "attn_implementation", "_"),
    *("assistant_", "num_assistant_", "is_assistant", "target_lookbehind", "speculation_type"),
    *("prompt_lookup_num_tokens", "max_matching_ngram_size", "use_mtp"),
)


class Generation:
    def __init__(self, source: Source) -> None:
        self._source, self._config = source, source.read_json("config.json")
        if source.find(filename := "generation_config.json"):
            self._settings = source.read_json(filename)
        else:  # older checkpoints have them among the model's own keys
            import transformers  # slow to import

            filename, known = "config.json", {*vars(transformers.GenerationConfig()), *_PENALTIES}
            self._settings = {key: value for key, value in self._config.items() if key in known}
        self._place = f"{filename} of {source.name}"

    def end_tokens(self, tokenizers_own: int | None, vocabulary: int) -> list[int]:
        """The configs' and the tokenizer's. `eos_token_id: null` alone says that there are none."""
        configs = (self._settings, self._config, self._config.get("text_config") or {})
        stated = [config["eos_token_id"] for config in configs if "eos_token_id" in config]
        named = next((value for value in stated if value is not None), None)
        if stated and named is None:
            return []
        tokens = [] if named is None else named if isinstance(named, list) else [named]
        if not all(token is None or type(token) is int for token in tokens):
            raise BuildError(
                f"eos_token_id of {self._source.name} must be token ids, but is {named!r:.80}"
            )
        usable = range(vocabulary)
        if strays := [token for token in tokens if token is not None and token not in usable]:
            warnings.warn(
                f"eos_token_id of {self._source.name} has {strays!s:.80}, which is ignored: the "
                f"model's ids run from 0 to {vocabulary - 1}",
                stacklevel=1,
            )
        ends = dict.fromkeys([*tokens, tokenizers_own])
        return [token for token in ends if token is not None and token in usable]

    def sampling(self) -> dict[str, float]:
        """The defaults of a request."""
        given = {key: value for key, value in self._settings.items() if value is not None}
        if given.get("top_k") == -1:  # vLLM's way to say off
            del given["top_k"]
        samples = given.pop("do_sample", False)
        applied = (*_PENALTIES, *(_FILTERS if samples else ()))
        defaults = {"temperature": 1.0} if samples else {}
        defaults |= {key: given.pop(key) for key in applied if key in given}
        with as_build_error(f"{self._place}: ", ValueError, OverflowError):
            check_options(cast(Options, defaults))
        if "top_k" in defaults:
            defaults["top_k"] = min(defaults["top_k"], MOST_TOKENS)
        if unused := [key for key, value in given.items() if _would_matter(key, value)]:
            hints = [
                *(["do_sample is off"] if {*unused} & {*_FILTERS} else []),
                *(["a request's max_tokens limits its length"] if {*unused} & {*_LENGTHS} else []),
            ]
            told = f"{self._place} sets {', '.join(unused)}, which ssdc does not apply"
            warnings.warn("; ".join([told, *hints]), stacklevel=1)
        return defaults


def _would_matter(key: str, value: Any) -> bool:
    families = tuple(name for name in _NO_EFFECT if name.endswith("_"))
    if key == "eos_token_id" or key in _NO_EFFECT or key.startswith(families):
        return False
    if key.endswith("_token_id"):  # of which 0 is one
        return True
    return bool(value) and value != _NEUTRAL.get(key)
