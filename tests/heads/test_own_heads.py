"""Qwen3.5's MTP head and Gemma 4's assistant say what their references do, step by step."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from click.testing import CliRunner

import ssdc
from ssdc.checkpoint.source import FolderSource
from ssdc.cli import main
from ssdc.decoder.language_model import LanguageModel
from ssdc.drafters.mtp import Mtp
from ssdc_runtime import Generator
from ssdc_runtime.check.comparisons import check
from standins.machine import remove_gpus
from toys import checkpoints, heads, layers, own_heads, parity, reference

QWEN, GEMMA = ("qwen3_5_text", layers.QWEN3_5), ("gemma4_text", layers.GEMMA4)
CLUSTERS = {"use_ordered_embeddings": True, "num_centroids": 37, "centroid_intermediate_top_k": 9}
PAIRS = {
    "mtp": (QWEN, own_heads.Mtp),
    "mixture": (("qwen3_5_moe_text", layers.QWEN3_5_MOE), own_heads.Mtp),
    "assistant": (GEMMA, own_heads.Assistant),
    "clustered": (GEMMA, partial(own_heads.Assistant, **CLUSTERS)),
}
HOT = {"temperature": 2.0, "verify": "rejection", "seed": 1}  # at which random heads are accepted
kinds = pytest.mark.parametrize("kind", ["mtp", "assistant"])


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


@cache
def pair_of(kind):
    (family, settings), make = PAIRS[kind]
    target = checkpoints.random_model(family=family, max_position_embeddings=4096, **settings)
    return target, make(target)


@pytest.fixture(scope="module")
def bundle_of(tmp_path_factory):
    @cache
    def bundle_of(kind, precision="fp32", **settings):
        folder = tmp_path_factory.mktemp(kind)
        settings = {"context": 512, "slots": 2, "speculation": parity.TREE} | settings
        recipe = own_heads.write_recipe(folder, *pair_of(kind), precision, **settings)
        return ssdc.build(recipe, folder / "bundle")

    return bundle_of


def assert_drafts_as_its_reference(generator, kind, tolerance, length):
    target, head = pair_of(kind)
    prompts = [reference.random_prompt(n) for n in (length, 1)][: generator.slots]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(partial(generator.generate, max_tokens=90, **HOT), prompts))
    for prompt, result in zip(prompts, results, strict=True):
        assert 10 < result.stats.accepted < result.stats.drafted
        text = prompt + result.tokens  # of which the caches hold what the rounds left
        theirs = torch.stack([head.logits(target, text, [7, 8, 9][:n]) for n in range(4)])
        ours = generator.logits(text, [7, 8, 9], [0, 1, 2], role="draft")
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.slow_after_first
def test_it_matches_its_reference_after_partly_accepted_rounds(bundle_of, kind):
    generator, (target, head) = Generator(bundle_of(kind), threads=1), pair_of(kind)
    np.testing.assert_allclose(*heads.tree_logits(generator, head, target), atol=1e-4)
    assert_drafts_as_its_reference(generator, kind, 1e-4, 100)
    assert all(each.passed for each in check(bundle_of(kind)).comparisons)


@kinds
def test_the_text_is_the_targets(bundle_of, kind):
    generator, prompt = Generator(bundle_of(kind), threads=1), reference.random_prompt(20)
    tokens = generator.generate(prompt, max_tokens=40).tokens
    assert tokens == reference.logits(pair_of(kind)[0], prompt + tokens)[19:-1].argmax(1).tolist()
    generate = partial(generator.generate, prompt, max_tokens=60, temperature=2.0, seed=5)
    assert (result := generate()).tokens == generate(mode="plain").tokens
    assert result.stats.accepted > 5


@pytest.mark.slow
@kinds
@pytest.mark.parametrize(("platform", "slots"), [("tensorrt", 1), ("jetpack6", 2)])
def test_it_matches_on_a_gpus_graphs(bundle_of, kind, platform, slots, monkeypatch):
    parity.compute_fp16_in_fp32(monkeypatch, platform)
    bundle = bundle_of(kind, "fp16", platform=platform, slots=slots, context=2400)
    assert_drafts_as_its_reference(parity.on_the_cpu(bundle), kind, 1e-3, 520)


def test_init_picks_the_head_only_if_the_checkpoint_holds_one(tmp_path):
    def starter():
        result = CliRunner().invoke(main, ["init", str(tmp_path / "target"), "-o", "-"])
        assert result.exit_code == 0, result.output
        return result.stdout

    recipe = own_heads.write_recipe(tmp_path, *pair_of("mtp"))
    recipe.write_text(starter())
    assert ssdc.plan(recipe)["models"]["draft"]["kind"] == "mtp"
    checkpoints.save(pair_of("mtp")[0], tmp_path / "target")
    checkpoints.edit_json(tmp_path / "target/config.json", mtp_num_hidden_layers=1)
    assert "kind: mtp" not in starter()
    with pytest.raises(ssdc.BuildError, match=r"no mtp\.\* tensors"):
        ssdc.plan(recipe)


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_head_in_a_file_beside_the_model_is_found_by_the_index(tmp_path, is_stale):
    """As llm-compressor saves one. An index that lacks model.safetensors is of other weights."""
    recipe, folder = own_heads.write_recipe(tmp_path, *pair_of("mtp")), tmp_path / "target"
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    own = {name: tensors.pop(name) for name in [*tensors] if name.startswith("mtp.")}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    safetensors.torch.save_file(own, folder / "model_mtp.safetensors")
    files = dict.fromkeys(tensors, "gone.safetensors" if is_stale else "model.safetensors")
    files |= dict.fromkeys(own, "model_mtp.safetensors")
    checkpoints.edit_json(folder / "model.safetensors.index.json", weight_map=files)
    with pytest.raises(ssdc.BuildError, match="no mtp") if is_stale else nullcontext():
        assert ssdc.plan(recipe)["models"]["draft"]["kind"] == "mtp"


def test_a_download_that_turns_out_to_have_no_head_says_so(tmp_path, monkeypatch):
    checkpoints.save(pair_of("mtp")[0], tmp_path)
    checkpoints.edit_json(tmp_path / "config.json", mtp_num_hidden_layers=1)
    target = LanguageModel(source := FolderSource(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(source, "is_local", lambda _: False)
        head = Mtp(source, target.family, 64)
    with pytest.raises(ssdc.BuildError, match=r"no mtp\.\* tensors"):
        head.open_weights(target.open_weights({}))


@pytest.mark.parametrize("unknown", ["gemma4_text", "gemma4_assistant"])
def test_a_transformers_that_lacks_the_model_is_named(tmp_path, monkeypatch, unknown):
    recipe = own_heads.write_recipe(tmp_path, *pair_of("assistant"))
    mapping = type(transformers.CONFIG_MAPPING)
    knows = mapping.__contains__
    monkeypatch.setattr(mapping, "__contains__", lambda m, key: key != unknown and knows(m, key))
    with pytest.raises(ssdc.BuildError, match=f"too old for {unknown}: run `pip install -U"):
        ssdc.plan(recipe)


@pytest.mark.slow
def test_the_plan_offers_no_second_device_beside_an_assistant(tmp_path):
    unshared = layers.GEMMA4 | {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
    target = checkpoints.random_model(family="gemma4_text", **unshared)
    head = own_heads.Assistant(target)
    recipe = own_heads.write_recipe(tmp_path, target, head, "fp16", platform="cuda")
    checkpoints.edit_json(tmp_path / "target/config.json", intermediate_size=1 << 22)
    with pytest.raises(ssdc.BuildError, match="precision: int") as raised:
        ssdc.build(recipe, tmp_path / "bundle", memory="16GiB")
    assert "devices:" not in str(raised.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"precision": "bf16"}, "bf16 if and only if"),
        ({"platform": "cpu", "precision": "fp32"}, "the target's platform"),
        ({"model": "MTP"}, "write `draft: {kind: mtp}`"),
        ({"devices": [1]}, "the same device"),
        ({"model": "target", "kind": "mtp"}, "Qwen3.5's head alone"),
    ],
)
def test_a_head_that_cannot_work_is_refused_at_the_plan(tmp_path, changes, message):
    recipe = own_heads.write_recipe(tmp_path, *pair_of("assistant"), "fp16", platform="cuda")
    checkpoints.edit_section(recipe, "draft", **changes)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.plan(recipe)
