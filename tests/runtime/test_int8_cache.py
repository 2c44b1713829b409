"""`cache: int8`: its size, its values and its text, on the CPU and in TensorRT's form."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
from click.testing import CliRunner

import ssdc
from ssdc.cli import main
from ssdc.engines import trial
from ssdc_runtime import Generator
from ssdc_runtime.bundle import UNSCORED, probe_file, read_manifest
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import install_gpu, remove_gpus
from toys import checkpoints, heads, layers, own_heads, parity, reference
from toys.graphs import assert_engine_builds

slow = partial(pytest.param, marks=pytest.mark.slow)
MODELS = {
    "llama": {"head_dim": 64, "initializer_range": 0.08},
    "mistral": {"sliding_window": 9, "head_dim": 24},
    "gemma4_text": layers.GEMMA4,
    "qwen3_5_text": layers.QWEN3_5,
}


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


@cache
def toy_of(family):
    return checkpoints.random_model(family=family, max_position_embeddings=4096, **MODELS[family])


def in_int8(recipe, *roles):
    for role in roles or ["target"]:
        checkpoints.edit_section(recipe, role, cache="int8")
    return recipe


def error_of(ours, theirs):
    return ((ours - theirs).std(axis=1) / theirs.std(axis=1)).max()


@pytest.mark.parametrize(("platform", "share"), [("cpu", 4), ("tensorrt", 2), ("jetpack6", 2)])
def test_the_plan_counts_a_byte_for_a_value_and_two_for_a_row(tmp_path, platform, share):
    recipe = checkpoints.write_recipe(tmp_path, toy_of("llama"), None, None, platform=platform)
    before, after = ssdc.plan(recipe), ssdc.plan(in_int8(recipe))
    assert after["memory"]["caches"] * share * 64 == before["memory"]["caches"] * 66
    assert [plan["models"]["target"]["cache"] for plan in (before, after)] == [None, "int8"]


def test_a_plan_that_does_not_fit_advises_it(tmp_path):
    recipe = checkpoints.write_recipe(tmp_path, toy_of("llama"), context=4096)
    problem = ssdc.plan(recipe, memory=ssdc.plan(recipe)["device_bytes"] - 1)["problem"]
    assert "cache: int8 for the target" in problem


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"platform": "cuda"}, "target.cache is int8, which the platform cuda.*cpu or rtx"),
        ({"platform": "rtx", "attention": "fused"}, "target.cache is int8.*choose primitives"),
    ],
)
def test_what_cannot_read_it_is_refused_at_the_plan(tmp_path, target, settings, message):
    recipe = in_int8(checkpoints.write_recipe(tmp_path, target, None, None, **settings))
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.plan(recipe)


def test_heads_that_keep_no_cache_are_refused_at_the_plan(tmp_path, target):
    recipe = in_int8(heads.write_recipe(tmp_path, target, heads.Medusa(target), "fp32"), "draft")
    with pytest.raises(ssdc.BuildError, match=r"draft\.cache is int8, but medusa heads have no"):
        ssdc.plan(recipe)


@pytest.mark.parametrize("family", ["llama", *map(slow, [*MODELS][1:])])
def test_every_mode_has_one_text_on_the_cpu(tmp_path, family):
    model, settings = toy_of(family), {"context": 512, "slots": 2, "speculation": parity.TREE}
    recipe = checkpoints.write_recipe(
        tmp_path, model, checkpoints.blurred(model, 0.005), **settings
    )
    bundle = ssdc.build(in_int8(recipe, "target", "draft"), tmp_path / "bundle")
    assert ("near" in read_manifest(bundle)["models"]["target"]) == (
        "sliding_window" in MODELS[family]
    )
    generator, prompts = Generator(bundle, 2), [reference.random_prompt(n, n) for n in (1, 200)]
    generate = partial(generator.generate, max_tokens=60, logprobs=2, deterministic=True)
    plain = [generate(prompt, mode="plain") for prompt in prompts]
    for mode in ("sd", "ssd"):
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(partial(generate, mode=mode), prompts))
        assert [(r.tokens, r.logprobs) for r in results] == [(r.tokens, r.logprobs) for r in plain]
        assert all(10 < result.stats.accepted < result.stats.drafted for result in results)
    text = prompts[1] + plain[1].tokens  # whose rows the rounds left
    ours, theirs = parity.tree_logits(generator, model, text)
    assert ours.tobytes() == parity.tree_logits(Generator(bundle, 1), model, text)[0].tobytes()
    assert error_of(ours, theirs) < 0.05


@pytest.mark.parametrize(
    ("family", "platform", "settings"),
    [
        ("llama", "jetpack6", {}),
        slow("mistral", "tensorrt", {"slots": 2}),
        slow("gemma4_text", "tensorrt", {"engine_size": "100kB"}),  # shared across graphs
        slow("qwen3_5_text", "jetpack6", {}),
    ],
)
def test_tensorrts_form_computes_the_model(tmp_path, family, platform, settings):
    model = toy_of(family)
    settings = {"platform": platform, "context": 2048, "speculation": parity.TREE} | settings
    recipe = checkpoints.write_recipe(tmp_path, model, model, "fp16", **settings)
    bundle = ssdc.build(in_int8(recipe, "target", "draft"), tmp_path / "bundle")
    assert read_manifest(bundle)["format"] == 2
    generator, prompt = parity.on_the_cpu(bundle), reference.random_prompt(520)
    result = generator.generate(prompt, max_tokens=30)
    assert result.stats.accepted > 10
    assert error_of(*parity.tree_logits(generator, model, prompt + result.tokens)) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "precision"), [("cpu", "fp32"), ("tensorrt", "fp16")])
@pytest.mark.parametrize("kind", ["eagle3", "medusa", "mtp", "assistant"])
def test_heads_draft_beside_it(tmp_path, kind, platform, precision):
    base = checkpoints.random_model(num_hidden_layers=3, intermediate_size=128)
    module, model, make, roles = {
        "eagle3": (heads, base, partial(heads.Eagle3, scored=range(200)), ["draft"]),
        "medusa": (heads, base, heads.Medusa, []),
        "mtp": (own_heads, toy_of("qwen3_5_text"), own_heads.Mtp, ["draft"]),
        "assistant": (own_heads, toy_of("gemma4_text"), own_heads.Assistant, []),
    }[kind]
    settings = {"platform": platform, "speculation": {"depth": 3, "nodes": 6}}
    recipe = module.write_recipe(tmp_path, model, make(model), precision, **settings)
    bundle = ssdc.build(in_int8(recipe, "target", *roles), tmp_path / "bundle")
    generator = parity.on_the_cpu(bundle)
    with np.load(bundle / probe_file("draft")) as saved:
        ours, expected = (
            generator.logits(saved["tokens"].tolist(), role="draft"),
            saved["logits"][-1:],
        )
    scored = expected[0] != UNSCORED
    assert error_of(ours[:, scored], expected[:, scored]) < 0.05
    if platform == "cpu":
        generate = partial(generator.generate, [1, 2], max_tokens=60, temperature=2.0, seed=1)
        drafted = generate(mode="sd")
        assert drafted.stats.accepted > 0
        assert drafted.tokens == generate(mode="plain").tokens


@pytest.mark.slow
@pytest.mark.parametrize(("bias", "passes"), [(30, True), (30_000, False)])
def test_the_check_fails_only_if_an_outlier_drowns_the_other_keys(tmp_path, bias, passes):
    """As in Qwen2, it is in the feature that rotates slowest."""
    model = checkpoints.random_model(family="qwen2", head_dim=128, initializer_range=0.1)
    for layer in model.model.layers:
        layer.self_attn.k_proj.bias[127::128] = bias
    bundle = ssdc.build(in_int8(checkpoints.write_recipe(tmp_path, model)), tmp_path / "bundle")
    result = CliRunner().invoke(main, ["check", str(bundle)])
    assert (result.exit_code, result.output.count("WRONG")) == (int(not passes),) * 2
    assert ("too large for `cache: int8`" in result.output) != passes


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "precision"), [("tensorrt", "fp16"), ("jetpack6", "bf16")])
def test_tensorrt_multiplies_the_window_where_it_lies(tmp_path, platform, precision):
    pytest.importorskip("tensorrt_rtx")
    import gpu_kernels

    model = checkpoints.random_model(head_dim=80, num_hidden_layers=1, max_position_embeddings=2048)
    recipe = checkpoints.write_recipe(tmp_path, model, None, precision, context=2048)
    bundle = ssdc.build(in_int8(recipe), tmp_path / "bundle", platform=platform)
    graphs, sizes = read_manifest(bundle)["graphs"], {"width": 8, "rows": 8, "window": 1024}
    kernels = gpu_kernels.list_kernels(EngineBuilder(), bundle, graphs["target"], sizes)
    read = [x.dtype for kernel in kernels for x in kernel.inputs if {1024, 80} <= {*x.shape}]
    assert read == ["Int8", "Int8"]
    assert not [x for kernel in kernels for x in kernel.outputs if {1024, 80} <= {*x.shape}]
    assert_engine_builds(bundle, graphs["compact.target"], tmp_path)
    ends = graphs["target"]["profiles"][:1] + graphs["target"]["profiles"][-1:]
    assert_engine_builds(bundle, graphs["target"] | {"profiles": ends}, tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_it_passes_its_trial_and_runs_on_a_gpu(tmp_path, target, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    install_gpu(monkeypatch, "11.4.0")
    tried = {}

    def try_here(layout, gpu):
        tried[layout.attention, layout.cache] = verdict = trial.try_here(layout, gpu)
        return verdict

    monkeypatch.setattr(trial, "try_in_child", try_here)
    recipe = checkpoints.write_recipe(tmp_path, target, None, "fp16", platform="tensorrt")
    bundle = ssdc.build(in_int8(recipe), tmp_path / "bundle", check=False)
    assert {form: type(verdict) for form, verdict in tried.items()} == {
        ("primitives", "int8"): float
    }
    prompt = reference.random_prompt(100)
    assert error_of(*parity.tree_logits(Generator(bundle), target, prompt)) < 0.05
