"""Small tokenizers with the steps of each family's, and their text tables."""

import json
from collections import Counter
from functools import cache
from itertools import islice

import tokenizers

from ssdc.progress import Progress
from ssdc.text import samples
from ssdc.text.tables import text_tables
from toys import vocabularies

# It uses much of what the published ones do.
TEMPLATE = """\
{%- macro turn(role, text, end=eos_token) %}{{ '<|' ~ role ~ '|>\\n' + text + end }}{% endmacro %}
{%- set state = namespace(last=messages | length - 1, seen=false) %}
{{- bos_token }}
{%- if messages[0].role == 'system' %}
    {%- set rules, messages = messages[0]['content'] | trim, messages[1:] %}
    {{- turn('system', rules.replace('/quick', '') or 'Help.') }}
{%- endif %}
{%- if tools %}{{ tools | tojson(indent=4) }}{% endif %}
{%- for m in messages[::-1] if m.role == 'user' %}
    {%- if not state.seen %}{% set state.last = loop.revindex0 %}{% endif %}
    {%- set state.seen = true %}
{%- endfor %}
{%- for m in messages %}
    {%- if m.role not in ['user', 'assistant', 'tool'] %}{{ raise_exception('a late ' + m.role) }}
    {%- elif m.role == 'tool' %}{{ turn('user', m.content | tojson, end='\\n') }}{% continue %}
    {%- endif %}
    {%- set text %}{{ m.content.split('</think>')[-1].lstrip('\\n') }}{% endset %}
    {{- turn(m.role, text if m.role == 'assistant' and not loop.last else m.content) }}
{% endfor %}
{%- if add_generation_prompt %}<|assistant|>{{ state.last % 2 }}{{ '<think>' if state.seen }}
{% endif %}"""
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lo}\p{M}]*[\p{Ll}\p{Lo}\p{M}]+(?i:'s|'ll)?|\p{L}+"
_OTHERS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_MARKED = rf"{_WORDS}|\p{{N}}{_OTHERS}".replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(
    r"[^\s", r"[^\s\p{M}"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}" + _OTHERS.replace(
    r"\n]*", r"\n/]*"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
_STRIPPING = vocabularies.byte_fallback()["decoder"]


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def byte_level(*steps, last=_BYTES, normalizer=None, **model):
    return {
        "model": _trained(is_byte_level=True) | model,
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, last]},
        "decoder": _BYTES,
    }


def byte_fallback(*normalizers, step=None, decoder=_STRIPPING, **model):
    return {
        "model": _trained(is_byte_level=False) | {"byte_fallback": True} | model,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": step,
        "decoder": decoder,
    }


KINDS = {
    "smollm2": lambda: byte_level(
        {"type": "Digits", "individual_digits": True}, last=_BYTES | {"use_regex": True}
    ),
    "llama3": lambda: byte_level(split(rf"{_WORDS}|\p{{N}}{{1,3}}{_OTHERS}"), ignore_merges=True),
    "qwen": lambda: byte_level(split(rf"{_WORDS}|\p{{N}}{_OTHERS}"), normalizer={"type": "NFC"}),
    "qwen3_5": lambda: byte_level(split(_MARKED), normalizer={"type": "NFC"}),
    "tekken": lambda: byte_level(split(_TEKKEN), ignore_merges=True),
    "phi4": lambda: byte_level(split(_CASED + _OTHERS, "Removed", invert=True)),
    "prefixed": lambda: byte_level(last=_BYTES | {"use_regex": True, "add_prefix_space": True}),
    "llama2": lambda: byte_fallback({"type": "Prepend", "prepend": "▁"}, _SPACES),
    "mistral": lambda: byte_fallback(step=_METASPACE),
    "gemma": lambda: byte_fallback(
        _SPACES,
        step=split(" ", "MergedWithPrevious", kind="String"),
        decoder=_STRIPPING | {"decoders": _STRIPPING["decoders"][:3]},
    ),
    "unknowns": lambda: byte_fallback(
        step=_METASPACE | {"prepend_scheme": "always", "split": True},
        byte_fallback=False,
        unk_token="<unk>",
        fuse_unk=True,
    ),
}


@cache
def _trained(is_byte_level):
    """Merges that cross every kind of boundary, so that a wrong split gives other ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    texts = islice(samples.texts([], seed=1), 600)
    if is_byte_level:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
        settings = {"initial_alphabet": tokenizers.pre_tokenizers.ByteLevel.alphabet()}
    else:
        texts = [text.replace(" ", "▁") for text in texts]
        names = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
        # Left to choose, the trainer would break ties differently each time.
        common = [letter for letter, _ in Counter("".join(texts)).most_common(90)]
        settings = {"special_tokens": names, "initial_alphabet": common, "limit_alphabet": 90}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=900, show_progress=False, **settings)
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())["model"]


class Notes(Progress):
    def __init__(self):
        self.all = []

    def note(self, message):
        self.all.append(message)


def compiled(folder, document, template=TEMPLATE, **flags):
    """Python's tokenizer, the tables, and what a build would say of them."""
    tokenizer = vocabularies.load(
        folder, document, template, plain=["<think>", "</think>"], **flags
    )
    variables, notes = {"bos_token": "<s>", "eos_token": "</s>"}, Notes()
    tables = text_tables((folder / "tokenizer.json").read_text(), template, variables, notes)
    return tokenizer, tables, notes.all
