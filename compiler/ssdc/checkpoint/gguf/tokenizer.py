"""The tokenizer.json and tokenizer_config.json that a GGUF file's keys amount to.

A file has its tokens and merges, but only a name for how text is split before they apply.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitting

Keys = Mapping[str, Any]  # those under `tokenizer.ggml.`

_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}\p{{L}}+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"


@dataclass(frozen=True)
class _Splitting:
    pattern: str | None = None  # None is GPT-2's
    lone_digits: bool = False
    composes: bool = False  # to Unicode's NFC
    whole_words: bool = False  # a word in the vocabulary is one token, whatever the merges say
    begins: bool = False  # with the bos token, unless the file says


_LLAMA3 = _Splitting(
    rf"{_WORDS}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}", whole_words=True, begins=True
)
_QWEN = _Splitting(rf"{_WORDS}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}", composes=True)
_SPLITTINGS = {
    "gpt-2": _Splitting(),
    "smollm": _Splitting(lone_digits=True),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), _LLAMA3),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _QWEN),
    "tekken": _Splitting(
        rf"{_CASED_WORDS}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}", whole_words=True, begins=True
    ),
}
_MOST_UNMERGED = 1024  # the bytes, and some special tokens
_ROLES = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}
# A file has room for one eos token, so its readers also know these by sight.
_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>")


def read_tokenizer(keys: Keys) -> Tokenizer:
    tokens, kinds = _tokens(keys)
    if len(vocabulary := {token: n for n, token in enumerate(tokens)}) < len(tokens):
        twice = next(token for n, token in enumerate(tokens) if vocabulary[token] != n)
        raise ValueError(f"its tokenizer has {twice!r} twice")
    if (model := keys.get("model")) not in ("gpt2", "llama"):
        raise ValueError(f"its tokenizer.ggml.model is {model!r:.40}, and not gpt2 or llama")
    tokenizer, begins = (_byte_level if model == "gpt2" else _sentencepiece)(keys, vocabulary)
    added = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != TokenType.USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in added
        ]
    )
    named = special_tokens(keys)
    before = [named["bos_token"]] if keys.get("add_bos_token", begins) else []
    after = [named["eos_token"]] if keys.get("add_eos_token") else []
    if before or after:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*before, "$A", *after],
            special_tokens=[(token, vocabulary[token]) for token in sorted({*before, *after})],
        )
    return tokenizer


def special_tokens(keys: Keys) -> dict[str, str]:
    tokens, _ = _tokens(keys)
    ids = {f"{ours}_token": keys.get(f"{theirs}_token_id") for theirs, ours in _ROLES.items()}
    return {role: tokens[n] for role, n in ids.items() if n is not None and 0 <= n < len(tokens)}


def end_tokens(keys: Keys) -> list[int]:
    stated = [keys.get(f"{role}_token_id") for role in ("eos", "eot", "eom")]
    pairs = enumerate(zip(*_tokens(keys), strict=True))
    known = [n for n, (token, kind) in pairs if kind == TokenType.CONTROL and token in _ENDS]
    return [n for n in dict.fromkeys([*stated, *known]) if n is not None]


def _tokens(keys: Keys) -> tuple[list[str], list[int]]:
    """And their kinds, without those that only pad the vocabulary to the embedding's rows."""
    if not (tokens := keys.get("tokens")):
        raise ValueError("it has no tokenizer (tokenizer.ggml.tokens)")
    kinds = keys.get("token_type") or [TokenType.NORMAL] * len(tokens)
    if len(kinds) != (count := len(tokens)):
        raise ValueError(f"it has {count} tokens, and {len(kinds)} in tokenizer.ggml.token_type")
    while count and tokens[count - 1] == f"[PAD{count - 1}]":
        count -= 1
    return tokens[:count], kinds[:count]


def _byte_level(keys: Keys, vocabulary: dict[str, int]) -> tuple[Tokenizer, bool]:
    if not (how := _SPLITTINGS.get(keys.get("pre", ""))):
        raise ValueError(
            f"its tokenizer.ggml.pre is {keys.get('pre')!r:.40}, so ssdc cannot tell how to split "
            f"text; it knows {', '.join(_SPLITTINGS)}"
        )
    if "merges" not in keys and len(vocabulary) > _MOST_UNMERGED:
        raise ValueError("it lacks tokenizer.ggml.merges")
    merges = [tuple(merge.split(" ")) for merge in keys.get("merges", [])]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=how.whole_words))
    steps = [splitting.Digits(individual_digits=True)] if how.lone_digits else []
    steps += [splitting.Split(Regex(how.pattern), "isolated")] if how.pattern else []
    steps += [splitting.ByteLevel(add_prefix_space=False, use_regex=not how.pattern)]
    tokenizer.pre_tokenizer, tokenizer.decoder = splitting.Sequence(steps), decoders.ByteLevel()
    if how.composes:
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer, how.begins


def _sentencepiece(keys: Keys, vocabulary: dict[str, int]) -> tuple[Tokenizer, bool]:
    """It has no merges: of all neighbours, those that make the best-scored token join first."""
    if len(scores := keys.get("scores", [])) < len(vocabulary):
        raise ValueError("it lacks a score in tokenizer.ggml.scores for some tokens")
    kinds = _tokens(keys)[1]
    plain = [token for token, n in vocabulary.items() if kinds[n] == TokenType.NORMAL]
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(plain, key=lambda token: -scores[vocabulary[token]])
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = special_tokens(keys).get("unk_token")
    model = models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    tokenizer, inward = Tokenizer(model), [normalizers.Replace(" ", "▁")]
    outward = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if keys.get("add_space_prefix", True):
        inward, outward = [normalizers.Prepend("▁"), *inward], [*outward, decoders.Strip(" ", 1, 0)]
    tokenizer.normalizer = normalizers.Sequence(inward)
    tokenizer.decoder = decoders.Sequence(outward)
    return tokenizer, True
