"""What real publishers do: hub repositories, renamed tokens and generation settings."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from click.testing import CliRunner

import ssdc
from ssdc.checkpoint.source import FolderSource
from ssdc.checkpoint.text import read_text_settings
from ssdc.cli import main
from ssdc.models import read_model
from ssdc_runtime import Generator
from toys import checkpoints, reference


class Hub:
    """Stands in for the hub's two calls, with a cache that fills as files are fetched."""

    def __init__(self, published, cache):
        self.published, self.cache, self.online = published, cache, True

    def model_info(self, name, revision, timeout):
        if not self.online:
            raise ConnectionError
        files = [{"rfilename": path.name} for path in self.published.iterdir()]
        return huggingface_hub.ModelInfo(id=name, siblings=files)

    def hf_hub_download(self, name, filename, revision):
        if name == "someone/gated":
            raise Gated
        if not (self.cache / filename).exists():
            if not self.online or name != "someone/toy":
                raise huggingface_hub.errors.LocalEntryNotFoundError("no such model")
            shutil.copy(self.published / filename, self.cache)
        return self.cache / filename


class Gated(huggingface_hub.errors.GatedRepoError):
    def __init__(self):
        pass


@pytest.fixture
def hub(tmp_path, target, monkeypatch):
    hub = Hub(checkpoints.save(target, tmp_path / "published"), tmp_path / "commit")
    hub.cache.mkdir()
    for call in ("model_info", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, call, getattr(hub, call))
    return hub


def build(folder, model, **settings):
    (folder / "hub.yaml").write_text(f"target: {{model: {model}}}\nplatform: cpu")
    return ssdc.build(folder / "hub.yaml", folder / "bundle", **settings)


@pytest.mark.filterwarnings("error")
def test_only_needed_files_are_fetched_and_a_warm_cache_works_offline(hub, tmp_path):
    (hub.published / "pytorch_model.bin").touch()
    build(tmp_path, "someone/toy")
    assert not (hub.cache / "pytorch_model.bin").exists()
    hub.online = False
    assert Generator(build(tmp_path, "someone/toy", force=True)).tokenizer.has_chat_template


def test_a_partial_cache_warns_and_is_mended_once_online(hub, tmp_path):
    shutil.copytree(hub.published, hub.cache, dirs_exist_ok=True)
    (hub.cache / "tokenizer_config.json").unlink()
    hub.online = False
    with pytest.warns(UserWarning, match="chat template"):
        assert not Generator(build(tmp_path, "someone/toy")).tokenizer.has_chat_template
    hub.online = True
    assert Generator(build(tmp_path, "someone/toy")).tokenizer.has_chat_template


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("someone/gated", "huggingface.co/someone/gated, accept its terms and licence.*HF_TOKEN"),
        ("someone/tyo", "spelling.*If the model is gated.*huggingface.co/someone/tyo.*licence"),
    ],
)
def test_a_model_that_cannot_be_fetched_says_what_to_do(hub, tmp_path, model, message):
    with pytest.raises(ssdc.BuildError, match=message):
        build(tmp_path, model)


def test_run_takes_a_hub_id(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["run", "someone/toy", "Hi", "--max-tokens=3"]
    first, second = (CliRunner().invoke(main, arguments) for _ in range(2))
    assert (first.exit_code, first.stdout) == (0, second.stdout)
    assert "artifacts/someone--toy is up to date" in second.stderr


def test_a_draft_may_rename_a_special_token(tmp_path, target):
    recipe = checkpoints.write_recipe(tmp_path, target, target, speculation={"depth": 2})
    path = tmp_path / "draft/tokenizer.json"
    path.write_text(path.read_text().replace("</s>", "<|im_end|>"))
    assert (
        Generator(ssdc.build(recipe, tmp_path / "bundle")).generate("Hi", max_tokens=7).acceptance
        == 1
    )


def test_a_head_stored_beside_tied_embeddings_is_checked(tmp_path):
    folder = checkpoints.save(checkpoints.random_model(tie_word_embeddings=True), tmp_path / "toy")
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file(
        tensors | {"lm_head.weight": torch.ones(200, 64)}, folder / "model.safetensors"
    )
    with pytest.raises(ssdc.BuildError, match=r"lm_head.weight has shape \(200, 64\)"):
        build(tmp_path, "toy")


def test_generation_settings_are_applied_or_named(tmp_path, target):
    path = checkpoints.save(target, tmp_path / "toy") / "generation_config.json"
    checkpoints.edit_json(path, do_sample=True, top_k=-1, no_repeat_ngram_size=3, num_beams=1)
    with pytest.warns(UserWarning, match="sets no_repeat_ngram_size, which"):
        bundle = build(tmp_path, "toy")
    assert json.loads((bundle / "manifest.json").read_text())["sampling"] == {"temperature": 1}
    checkpoints.edit_json(path, top_p=7, no_repeat_ngram_size=0)
    with pytest.raises(ssdc.BuildError, match=r"generation_config.json.*top_p is 7"):
        build(tmp_path, "toy")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("tied", [True, False])
def test_only_tied_embeddings_may_be_stored_under_the_heads_name(tmp_path, tied):
    model = checkpoints.random_model(tie_word_embeddings=tied)
    path = checkpoints.save(model, tmp_path / "toy") / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    safetensors.torch.save_file(tensors, path)
    if tied:
        ours = Generator(build(tmp_path, "toy")).logits([1, 2, 3])[0]
        np.testing.assert_allclose(ours, reference.logits(model, [1, 2, 3])[-1], atol=1e-4)
    else:
        with pytest.raises(ssdc.BuildError, match=r"embed_tokens.weight is missing"):
            build(tmp_path, "toy")


def test_generation_settings_may_be_in_the_models_config(tmp_path, target):
    folder = checkpoints.save(target, tmp_path)
    checkpoints.edit_json(folder / "config.json", do_sample=True, top_p=0.6, repetition_penalty=1.2)
    assert read_text_settings(FolderSource(folder), {}).sampling == {}
    (folder / "generation_config.json").unlink()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder).generation_config
    assert read_text_settings(FolderSource(folder), {}).sampling == {
        "temperature": 1,
        "top_p": theirs.top_p,
        "repetition_penalty": theirs.repetition_penalty,
    }


def test_chat_templates_may_be_listed_by_name(tmp_path, target):
    folder = checkpoints.save(target, tmp_path)
    templates = {"tool_use": "tools", "default": "plain"}
    checkpoints.edit_json(folder / "tokenizer_config.json", chat_template=templates)
    assert read_text_settings(FolderSource(folder), {}).chat_template == "plain"


def test_a_rope_key_that_is_not_applied_is_named(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "attn_factor": 0.878}  # as DeepSeek's Qwen3 has
    checkpoints.edit_json(tmp_path / "config.json", model_type="qwen3", rope_scaling=yarn)
    with pytest.warns(UserWarning, match="have attn_factor, which"):
        read_model(FolderSource(tmp_path))


def test_chunked_attention_is_refused_only_where_it_would_apply(tmp_path):
    checkpoints.edit_json(
        tmp_path / "config.json",
        model_type="qwen2",
        dual_chunk_attention_config={"original_max_position_embeddings": 4096},
    )
    read_model(FolderSource(tmp_path), 4096)
    with pytest.raises(ssdc.BuildError, match=r"dual_chunk_attention_config.*past 4096"):
        read_model(FolderSource(tmp_path), 4097)
