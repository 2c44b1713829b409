"""What real publishers do: hub repositories, renamed tokens and generation settings."""

import json
import shutil

import huggingface_hub
import pytest
import safetensors.torch
import torch

import ssdc
from ssdc_runtime import Generator
from toys import checkpoints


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
    ("model", "message"), [("someone/gated", "accept its terms"), ("someone/tyo", "spelling")]
)
def test_a_model_that_cannot_be_fetched_says_what_to_do(hub, tmp_path, model, message):
    with pytest.raises(ssdc.BuildError, match=message):
        build(tmp_path, model)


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
