"""A GGUF file gives the gguf library's values, and the model and tokenizer that went into it."""

import json
import sys
import threading

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from click.testing import CliRunner

import ssdc
from ssdc.checkpoint import weights as reader
from ssdc.checkpoint.gguf.tokenizer import read_tokenizer
from ssdc.checkpoint.opening import open_model
from ssdc.cli import main
from ssdc.decoder.language_model import LanguageModel
from ssdc.inputs import check_folders
from ssdc.networks import Networks
from ssdc_runtime import Generator
from toys import checkpoints, ggufs, reference
from toys.ggufs import Kind
from toys.hub import Hub

PROMPT = reference.random_prompt(40)
TEXT = "It's 12345 o'clock,  isn't it?\n\nthe theme\tof the café: 日本 <s>then</s> the  end "
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def read(source):
    weights = LanguageModel(source).open_weights({})
    return {name: np.concatenate([*weight.blocks()]) for name, weight in weights.items()}


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q5_1", "Q4_K", "Q6_K", "IQ4_XS"])
def test_weights_are_the_librarys_values(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(reader, "_BLOCK_VALUES", 256 * 50)  # which ends within a head
    model = checkpoints.random_model(hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    expected = ggufs.write(tmp_path / "m.gguf", model, Kind[kind])
    np.testing.assert_equal(read(open_model("m.gguf", tmp_path)), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings", "keys"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "vocab_size": 264}, {}),
        ("qwen2", {"tie_word_embeddings": True}, {}),
        (
            "qwen3",
            {"head_dim": 32, "rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
            {"qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": 4.0},
        ),
    ],
)
def test_a_bundle_is_the_models_with_its_text(tmp_path, monkeypatch, family, settings, keys):
    model = checkpoints.random_model(family=family, **settings)
    ggufs.write(tmp_path / "m.gguf", model, keys=keys | {"general.sampling.temp": 0.5})
    checkpoints.save(model, tmp_path / "draft")
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["init", "m.gguf", "draft", "-o", "r/toy.yaml"])
    assert result.exit_code == 0, result.stderr
    generator = Generator(ssdc.build("r/toy.yaml", "bundle", platform="cpu"))
    expected = model(torch.tensor([PROMPT])).logits[0, -1]
    np.testing.assert_allclose(generator.logits(PROMPT)[0], expected, atol=1e-4)
    manifest = json.loads((tmp_path / "bundle/manifest.json").read_text())
    assert manifest["chat_template"] == checkpoints.CHAT_TEMPLATE
    assert manifest["special_tokens"] == {"bos_token": "<s>", "eos_token": "</s>"}
    assert (manifest["end_tokens"], manifest["sampling"]) == ([257], {"temperature": 0.5})
    ours = tokenizers.Tokenizer.from_file("bundle/tokenizer.json")
    assert ours.encode(TEXT).ids == checkpoints.byte_tokenizer().encode(TEXT).ids


@pytest.mark.slow
def test_transformers_reads_the_same_and_a_second_rounding_is_told(tmp_path, target):
    ggufs.write(tmp_path / "m.gguf", target, Kind.Q4_0)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file="m.gguf", dtype=torch.float32
    )
    expected = {name: tensor.numpy() for name, tensor in theirs.state_dict().items()}
    np.testing.assert_equal(read(open_model("m.gguf", tmp_path)), expected)
    (tmp_path / "r.yaml").write_text("target: {model: m.gguf, precision: int8}\nplatform: cpu")
    with pytest.warns(UserWarning, match=r"quantised already \(Q4_0\), and int8 rounds"):
        ssdc.build(tmp_path / "r.yaml", tmp_path / "bundle")
    result = CliRunner().invoke(main, ["check", str(tmp_path / "bundle"), "--reference"])
    assert "is a GGUF file, and --reference" in result.stderr


@pytest.mark.slow
def test_a_file_comes_from_the_hub(tmp_path, target, monkeypatch):
    expected = ggufs.write(tmp_path / "m.gguf", target)
    with Hub({"v2": tmp_path}) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        hub.stand_in(monkeypatch, tmp_path / "cache")
        try:
            page = "https://huggingface.co/toy/open/blob/v2/m.gguf"
            np.testing.assert_equal(read(open_model(page, tmp_path)), expected)
            np.testing.assert_equal(read(open_model("toy/open/m.gguf", tmp_path, "v2")), expected)
            with pytest.raises(ssdc.BuildError, match=r"has no n\.gguf"):
                open_model("toy/open/n.gguf", tmp_path, "v2")
        finally:
            hub.shutdown()


def test_llama_3s_scaling_is_found_again_from_its_stretches(tmp_path):
    plain = checkpoints.random_model(head_dim=64, rope_parameters={"rope_theta": 5e5})
    scaled = checkpoints.random_model(
        head_dim=64, rope_parameters=LLAMA3, max_position_embeddings=16384
    )
    stretches = plain.model.rotary_emb.inv_freq / scaled.model.rotary_emb.inv_freq
    ggufs.write(tmp_path / "m.gguf", scaled, tensors={"rope_freqs.weight": stretches.numpy()})
    source = open_model("m.gguf", tmp_path)
    assert source.read_json("config.json")["rope_parameters"] == LLAMA3
    assert read(source).keys() == scaled.state_dict().keys()


def test_byte_level_text_is_split_as_its_name_says():
    theirs = transformers.Qwen2Tokenizer().train_new_from_iterator([TEXT] * 3, 300)
    ours = read_tokenizer(ggufs.tokenizer_keys(theirs.backend_tokenizer, pre="qwen2"))
    assert ours.encode(TEXT).ids == theirs.encode(TEXT)
    assert ours.decode(ours.encode(TEXT).ids) == TEXT
    for name, pieces in {
        "llama-bpe": ["an", "'S", "Ab", "Ġ", "123", "4"],
        "tekken": ["an", "'SAb", "Ġ", "1", "2", "3", "4"],
        "smollm": ["an", "'", "SAb", "Ġ", "1", "2", "3", "4"],
    }.items():
        keys = ggufs.tokenizer_keys(theirs.backend_tokenizer, pre=name, add_bos_token=False)
        split = read_tokenizer(keys).pre_tokenizer.pre_tokenize_str("an'SAb 1234")
        assert [piece for piece, _ in split] == pieces


def test_sentencepiece_joins_by_score_and_falls_back_to_bytes():
    plain = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -1, "▁a": -2}
    tokens = ["<unk>", "<s>", *(f"<0x{n:02X}>" for n in range(256)), *plain]
    keys = {"model": "llama", "tokens": tokens, "bos_token_id": 1, "unknown_token_id": 0}
    keys |= {"token_type": [2, 3, *[6] * 256, *[1] * 7], "scores": [0] * 258 + [*plain.values()]}
    tokenizer = read_tokenizer(keys)
    found = tokenizer.encode("abc cabé")
    assert found.tokens == ["<s>", "▁a", "bc", "▁", "c", "ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(found.ids) == "abc cabé"


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"general.architecture": "bert"}, {}, "architecture is 'bert'"),
        ({"general.type": "adapter"}, {}, "general.type is 'adapter'"),
        ({"split.count": 3}, {}, "one of 3 parts"),
        ({"llama.expert_count": 8}, {}, "sets llama.expert_count"),
        ({"llama.block_count": None}, {}, "lacks llama.block_count"),
        ({"llama.block_count": 3}, {}, "layers.2.input_layernorm.weight is missing"),
        ({"llama.rope.dimension_count": 8}, {}, "rope.dimension_count is 8"),
        ({"tokenizer.ggml.pre": "other"}, {}, "tokenizer.ggml.pre is 'other'"),
        ({"tokenizer.ggml.model": "t5"}, {}, "tokenizer.ggml.model is 't5'"),
        ({"tokenizer.ggml.tokens": None}, {}, "has no tokenizer"),
        ({}, {"blk.0.attn_gate.weight": np.ones(8, np.float32)}, "tensor blk.0.attn_gate"),
        ({}, {"rope_freqs.weight": np.arange(1, 9, dtype=np.float32)}, "not Llama 3's"),
        ({}, {"output.bias": np.ones(8, np.int32)}, "stored as I32"),
        ({}, {"blk.0.attn_q.bias": np.ones(64, np.float32)}, "k_proj.bias is missing"),
        ({}, {"blk.1.ffn_up.bias": np.ones(96, np.float32)}, "gate_proj.bias is missing"),
    ],
)
def test_what_is_not_implemented_is_named(tmp_path, target, keys, tensors, message):
    ggufs.write(tmp_path / "m.gguf", target, keys=keys, tensors=tensors)
    with pytest.raises(ssdc.BuildError, match=message):
        check_folders(Networks(LanguageModel(open_model("m.gguf", tmp_path)), None))


def test_the_librarys_absence_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    for name in [name for name in sys.modules if name.startswith("ssdc.checkpoint.gguf.")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ssdc.BuildError, match="pip install gguf"):
        open_model("m.gguf", tmp_path)


def test_a_damaged_or_foreign_file_is_named(tmp_path, target):
    ggufs.write(path := tmp_path / "m.gguf", target)
    whole = path.read_bytes()
    for content, message in (
        (b"", "not a GGUF file"),
        (b"<html>", "begins with b'<htm'"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (whole[:4] + b"\x09" + whole[5:], "version 9"),
        *((whole[:size], "ends before its contents do") for size in (6, 900, len(whole) - 99)),
    ):
        path.write_bytes(content)
        with pytest.raises(ssdc.BuildError, match=message):
            read(open_model("m.gguf", tmp_path))
    with pytest.raises(ssdc.BuildError, match="is not a file"):
        open_model("./absent.gguf", tmp_path)
