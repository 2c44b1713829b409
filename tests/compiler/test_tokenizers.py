"""Token ids and chat prompts are transformers' own, for each kind of tokenizer in use."""

import json
import random
from dataclasses import asdict

import pytest
import tokenizers
import transformers
from tokenizers import normalizers

import ssdc
from ssdc import BuildError
from ssdc.checkpoint.source import FolderSource, open_source
from ssdc.checkpoint.text import read_text_settings
from ssdc.checkpoint.tokenizer import read_tokenizer
from ssdc_runtime.text.tokenizer import Tokenizer
from toys import checkpoints

PIECES = [
    *(" ", "  ", "\n", "\r\n", "\t", "\xa0", "\ufeff", "\0", "▁", "the", " The", "it's", "12345"),
    *("你好，世界", "こんにちは", "한국어", "🙂", "👩‍👩‍👧", "e\u0301", "é", "ﬁ", "مرحبا"),  # noqa: RUF001
    *("<s>", "</s>", "<|im_end|>", "<think>", "<s", "{{ 1 }}", "<b>&'\""),
]
TEXTS = [*PIECES, *("".join(random.Random(seed).choices(PIECES, k=5)) for seed in range(150))]
TEMPLATE = """\
{{- bos_token }}
{%- set state = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}{{ message | tojson(indent=1) }}{% continue %}{% endif %}
    {% set state.turns = state.turns + 1 %}
[{{ message['role'] | upper }}] {{ message.content.split('<think>')[-1] | trim }}{{ eos_token }}
{% endfor %}
{% if tools is not none or enable_thinking is defined %}tools{% endif %}
{% if add_generation_prompt %}<think>{{ state.turns }}
{% endif %}
"""


def with_byte_fallback():
    """As Llama 2, Mistral, Phi-3 and Gemma have, with the normaliser of the older files."""
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁the你"]
    merges = [("t", "h"), ("th", "e"), ("▁", "the"), ("▁", "▁")]
    vocabulary = {name: n for n, name in enumerate([*names, *map("".join, merges)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.add_special_tokens(names[:3])
    return tokenizer


def assert_same(source, theirs, bundle):
    tokenizer = read_tokenizer(source)
    (bundle / "tokenizer.json").write_text(tokenizer.document, encoding="utf-8")
    ours = Tokenizer(bundle, asdict(read_text_settings(source, tokenizer.special_tokens)))
    for text in TEXTS:
        ids = theirs.encode(text)
        assert ours.encode(text) == ids, text
        assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True), text
        chat = [{"role": role, "content": text} for role in ("system", "user", "assistant", "user")]
        expected = theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert ours.encode(chat, parse_special=True) == expected, text
        if not any(name in text for name in ("<s>", "</s>", "<|im_end|>")):
            assert ours.encode(chat) == expected, text


@pytest.mark.parametrize(
    ("family", "make", "name", "settings"),
    [
        ("llama", with_byte_fallback, "LlamaTokenizer", {"legacy": True, "add_bos_token": True}),
        ("mistral", with_byte_fallback, "LlamaTokenizer", {"legacy": False}),
        ("phi3", with_byte_fallback, "LlamaTokenizer", {"add_bos_token": False}),
        ("gemma3_text", with_byte_fallback, "GemmaTokenizer", {"add_bos_token": True}),
        ("llama", checkpoints.byte_tokenizer, "PreTrainedTokenizerFast", {}),
        ("phi3", checkpoints.byte_tokenizer, "GPT2Tokenizer", {}),
        ("qwen3", checkpoints.byte_tokenizer, "Qwen2Tokenizer", {"bos_token": None}),
    ],
)
def test_awkward_text_gets_transformers_ids(tmp_path, family, make, name, settings):
    folder, tokenizer = tmp_path / "model", make()
    transformers.AutoConfig.for_model(family).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    added = {  # which tokenizer.json does not have
        size: {"content": "<|im_end|>", "special": True, "rstrip": True, "normalized": False},
        size + 1: {"content": "<think>", "special": False, "normalized": False},
    }
    config = {
        "tokenizer_class": name,
        "bos_token": {"__type": "AddedToken", "content": "<s>"},
        "eos_token": "</s>",
        "added_tokens_decoder": added,
        "chat_template": [
            {"name": n, "template": t} for n, t in (("x", ""), ("default", TEMPLATE))
        ],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config | settings))
    assert_same(FolderSource(folder), transformers.AutoTokenizer.from_pretrained(folder), tmp_path)


@pytest.mark.real
def test_a_published_tokenizer_gets_transformers_ids(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    assert_same(open_source(name, tmp_path), theirs, tmp_path)


def test_a_setting_that_the_runtime_cannot_follow_is_refused(tmp_path, target):
    folder = checkpoints.save(target, tmp_path)
    checkpoints.edit_json(folder / "tokenizer_config.json", split_special_tokens=True)
    with pytest.raises(BuildError, match="split_special_tokens"):
        read_tokenizer(FolderSource(folder))


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
@pytest.mark.parametrize("label", ["LlamaTokenizerFast", "LlamaTokenizer", "GemmaTokenizer"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_byte_level_tokenizer_keeps_its_text_under_any_label(tmp_path, family, label):
    checkpoints.edit_json(tmp_path / "config.json", model_type=family)
    checkpoints.byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    checkpoints.edit_json(tmp_path / "tokenizer_config.json", tokenizer_class=label)
    ours = tokenizers.Tokenizer.from_str(read_tokenizer(FolderSource(tmp_path)).document)
    text = "Two words,\n and 語"
    assert ours.encode(text).ids == checkpoints.byte_tokenizer().encode(text).ids
    assert ours.decode(ours.encode(text).ids) == text


def test_a_tokenizer_that_loses_text_is_named(tmp_path, target):
    path = checkpoints.save(target, tmp_path) / "tokenizer.json"
    checkpoints.edit_json(path, normalizer={"type": "Lowercase"})
    with pytest.warns(UserWarning, match="turns 'Def.* into 'def"):
        read_tokenizer(FolderSource(tmp_path))
    checkpoints.edit_json(path, pre_tokenizer={"type": "Whitespace"})
    with pytest.raises(BuildError, match="into 'thecatsat'"):
        read_tokenizer(FolderSource(tmp_path))


def test_a_bundle_that_loses_spaces_is_not_up_to_date(toy_bundle, tmp_path):
    bundle = checkpoints.edited_bundle(toy_bundle("perfect", "chain"), tmp_path / "bundle")
    checkpoints.edit_json(bundle / "tokenizer.json", pre_tokenizer={"type": "Whitespace"})
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["files"]["tokenizer.json"] = (bundle / "tokenizer.json").stat().st_size
    del manifest["checksums"]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BuildError, match=r"thecatsat.*from its recipe"):
        ssdc.build(bundle)
