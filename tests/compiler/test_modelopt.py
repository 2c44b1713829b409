"""ModelOpt's FP8 and NVFP4 checkpoints, and the products that round their inputs."""

import json
import math
from functools import cache

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import ssdc
from ssdc.check.reference import compare_with_transformers
from ssdc.checkpoint import weights as reader
from ssdc.checkpoint.source import FolderSource
from ssdc.graphs.builder import FLOAT, INT32, Graph
from ssdc.lowering.eager import EagerOperations, eager, values_of
from ssdc.models import read_model
from ssdc.models.family import Experts, Routes
from ssdc.platforms import PLATFORMS
from ssdc_runtime import DeviceError, Generator
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check, compare
from ssdc_runtime.engines.tensorrt import EngineBuilder
from standins.machine import install_gpu, remove_gpus
from toys import checkpoints, fp4, graphs, layers, own_heads, parity, quantised, reference

BY_TOKEN = "FP8_PER_CHANNEL_PER_TOKEN"
PRECISIONS = {"FP8": "fp8", BY_TOKEN: "fp8", "NVFP4": "nvfp4"}
LAYER = "model.layers.0"
QKV = [f"{LAYER}.self_attn.{name}_proj.weight" for name in "qkv"]
DOWN = f"{LAYER}.mlp.down_proj"
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error::UserWarning:ssdc")


@pytest.fixture(autouse=True)
def _export_only(monkeypatch):
    remove_gpus(monkeypatch)


@cache
def dense():
    """Its q, k and v are far apart in size, so that one's scale cannot pass for another's."""
    model = checkpoints.random_model(family="qwen2", intermediate_size=192, num_hidden_layers=1)
    for name, factor in zip(QKV, (0.5, 1, 2), strict=True):
        model.get_parameter(name).mul_(factor)
    return model


@cache
def mixture():
    model = checkpoints.random_model(family="qwen3_moe", num_hidden_layers=1, **EXPERTS)
    for bank in model.model.layers[0].mlp.experts.parameters():
        bank *= torch.linspace(0.4, 1.6, len(bank))[:, None, None]
    return model


def write(folder, form, precision=None, model=None, draft=None, spare=(), **settings):
    form = quantised.modelopt(form) if isinstance(form, str) else form
    model, settings = model or dense(), {"platform": "tensorrt"} | settings
    recipe = checkpoints.write_recipe(folder, model, draft, precision, **settings)
    return recipe, quantised.quantise(folder / "target", model, form, spare)


def open_weights(folder):
    source = FolderSource(folder / "target")
    return reader.open_weights(source, read_model(source).tensor_shapes(), {})


def edit_settings(folder, **changes):
    path = folder / "target/config.json"
    settings = json.loads(path.read_text())["quantization_config"]
    checkpoints.edit_json(path, quantization_config=settings | changes)


def computed(form, folder, compute, **inputs):
    """`compute(ops, *inputs)` by the format's graph, and by the reference that a bundle saves."""
    types = {"float16": form.dtype, "float32": FLOAT, "int32": INT32}
    graph = Graph("part", folder, form.opset)
    caches = form.lowering.cache_layout("target", None, form.dtype, 1)
    ops = form.lowering(graph, caches, form.quantiser, form.prequantised, picks_experts=True)
    given = [graph.input(name, types[x.dtype.name], x.shape) for name, x in inputs.items()]
    graph.output("y", compute(ops, *given), ["tokens", "outputs"])
    fp4.widen(path := graph.save())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (ours,) = onnxruntime.InferenceSession(path, options).run(None, inputs)
    given = [eager(x, INT32 if x.dtype == np.int32 else FLOAT) for x in inputs.values()]
    return ours, values_of(compute(EagerOperations(None, form, form.quantiser), *given))


def errors(ours, expected):
    """Of each token."""
    return np.linalg.norm(ours - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.mark.parametrize("algorithm", [*PRECISIONS, "W4A16_NVFP4"])
def test_values_are_read_exactly_by_either_config(tmp_path, monkeypatch, algorithm):
    monkeypatch.setattr(reader, "_BLOCK_VALUES", 1200)
    _, model = write(tmp_path, algorithm, spare=("o_proj",))
    newer = open_weights(tmp_path)
    checkpoints.edit_json(tmp_path / "target/config.json", quantization_config=None)
    settings = {"quant_algo": algorithm, "exclude_modules": ["lm_head", "*o_proj"]}
    checkpoints.edit_json(tmp_path / "target/hf_quant_config.json", quantization=settings)
    for weights in (newer, open_weights(tmp_path)):
        assert [name for name in weights if weights[name].spared] == [
            f"{LAYER}.self_attn.o_proj.weight"
        ]
        for name, exact in model.state_dict().items():
            np.testing.assert_array_equal(np.concatenate(list(weights[name].blocks())), exact)


@pytest.mark.parametrize("peak", [4.0, lambda weight: float(4 + weight.max())], ids=["one", "own"])
@pytest.mark.parametrize("algorithm", PRECISIONS)
def test_a_product_keeps_each_matrixs_scales_and_rounds_its_input(tmp_path, algorithm, peak):
    _, model = write(tmp_path, quantised.modelopt(algorithm, peak))
    weights, form = open_weights(tmp_path), PLATFORMS["tensorrt"].format(PRECISIONS[algorithm])
    x = np.random.default_rng(0).standard_normal((16, 64)).astype(np.float16)
    x[-1, 0] = 100  # far past what calibration saw
    stacked = [weights[name] for name in QKV]
    ours, saved = computed(form, tmp_path, lambda ops, x: ops.linear(x, stacked), x=x)
    assert np.median(errors(ours, saved)) < 0.001

    unrounded = x @ torch.cat([model.get_parameter(name) for name in QKV]).numpy().T
    least, most = (0.05, 0.15) if algorithm == "NVFP4" else (0.01, 0.05)
    *usual, clipped = errors(ours, unrounded)
    assert least < min(usual) < max(usual) < most
    assert clipped < most if algorithm == BY_TOKEN else clipped > 0.9


@pytest.mark.parametrize("tokens", [3, 16], ids=["narrow", "wide"])
@pytest.mark.parametrize("algorithm", ["FP8", "NVFP4"])
def test_experts_keep_their_own_scales_in_both_forms(tmp_path, algorithm, tokens):
    write(tmp_path, quantised.modelopt(algorithm, lambda w: float(4 + w.max())), model=mixture())
    weights, form = open_weights(tmp_path), PLATFORMS["tensorrt"].format(PRECISIONS[algorithm])
    banks = [weights[f"{LAYER}.mlp.experts.{name}_proj.weight"] for name in ("gate_up", "down")]
    assert form.keeps(banks[0])
    assert form.keeps(banks[1].side_by_side())
    experts = Experts(read_model(FolderSource(tmp_path / "target")).mixture, *banks, "silu")
    chance = np.random.default_rng(0)
    ours, saved = computed(
        form,
        tmp_path,
        lambda ops, x, shares, choices: ops.experts(x, Routes(shares, choices), experts),
        x=chance.standard_normal((tokens, 64)).astype(np.float16),
        shares=chance.uniform(0.3, 0.7, (tokens, 2)).astype(np.float32),
        choices=np.array([chance.permutation(8)[:2] for _ in range(tokens)], np.int32),
    )
    assert np.median(errors(ours, saved)) < 0.01  # fp16 tips a few values to the next level
    assert errors(ours, saved).max() < 0.1


@pytest.mark.parametrize(
    ("algorithm", "platform", "model"),
    [
        ("FP8", "tensorrt", dense),
        pytest.param("NVFP4", "tensorrt", dense, marks=slow),
        pytest.param(BY_TOKEN, "jetpack6", dense, marks=slow),
        pytest.param("FP8", "tensorrt", mixture, marks=slow),
        pytest.param("NVFP4", "jetpack6", mixture, marks=slow),
    ],
)
def test_a_bundle_passes_the_check_and_fails_it_with_wrong_levels(
    tmp_path, algorithm, platform, model
):
    precision = PRECISIONS[algorithm]
    form = quantised.modelopt(algorithm, 20.0, kv_cache_scheme="FP8")
    recipe, exact = write(tmp_path, form, precision, model(), platform=platform, context=48)
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    manifest = read_manifest(bundle)
    text = manifest["built"]["conversions"]["target"]["text"]
    assert "their inputs are rounded" in text
    assert text.endswith("Its scales for caches are not used")
    if precision == "nvfp4":
        with pytest.raises(DeviceError, match="nvfp4 bundle can be checked only on a GPU"):
            check(bundle)
        fp4.widen_bundle(bundle)
    generator = parity.on_the_cpu(bundle)
    report = compare(bundle, generator, "the CPU")
    assert report.passed
    if (precision, model) == ("fp8", dense):
        assert 0.1 < report.comparisons[0].margin < 0.4
    ours, theirs = parity.tree_logits(generator, exact, reference.random_prompt(20))
    assert reference.mean_kl(theirs, ours) < {"fp8": 0.01, "nvfp4": 0.1}[precision]

    path = tmp_path / "target/model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    for name in [name for name in tensors if name.endswith("down_proj.weight")]:
        tensors[name] = tensors[name].view(torch.uint8).flip(1).view(tensors[name].dtype)
    safetensors.torch.save_file(tensors, path)
    wrong = fp4.widen_bundle(ssdc.build(recipe, tmp_path / "wrong"))
    assert not compare(bundle, parity.on_the_cpu(wrong), "the CPU").comparisons[0].passed


@slow
def test_the_margin_follows_a_model_that_rounding_moves_far_and_its_head_drafts(tmp_path):
    model = checkpoints.random_model(family="qwen3_5_text", **layers.QWEN3_5)
    head, settings = own_heads.Mtp(model), {"platform": "tensorrt", "context": 40}
    recipe = own_heads.write_recipe(tmp_path, model, head, None, **settings)
    quantised.quantise(tmp_path / "target", model, quantised.modelopt("FP8", 30.0))
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    assert read_manifest(bundle)["models"]["draft"]["precision"] == "fp8"
    report = compare(bundle, parity.on_the_cpu(bundle), "the CPU")
    assert report.passed
    assert 0.4 < report.comparisons[0].margin <= 1


@slow
@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize(
    ("algorithm", "platform"),
    [
        ("NVFP4", "tensorrt"),
        ("FP8", "tensorrt"),
        (BY_TOKEN, "tensorrt"),
        ("NVFP4", "jetpack6"),
    ],
)
def test_tensorrt_rtx_multiplies_in_the_checkpoints_format(tmp_path, algorithm, platform):
    pytest.importorskip("tensorrt_rtx")
    import gpu_kernels

    model = checkpoints.random_model(hidden_size=256, intermediate_size=512, num_hidden_layers=1)
    recipe, _ = write(tmp_path, algorithm, PRECISIONS[algorithm], model, platform=platform)
    bundle = ssdc.build(recipe, tmp_path / "bundle")
    graph = read_manifest(bundle)["graphs"]["target"]
    kernels = gpu_kernels.list_kernels(EngineBuilder(), bundle, graph, graph["profiles"][0])
    products = [kernel.inputs[0].dtype for kernel in kernels if "Gemm" in kernel.name]
    assert products == ["FP4E2M1" if algorithm == "NVFP4" else "FP8"] * 4
    assert max(math.prod(x.shape) for kernel in kernels for x in kernel.outputs) < 256 * 256


@slow
@pytest.mark.timeout(300, method="thread")
@pytest.mark.parametrize("algorithm", ["FP8", "NVFP4"])
def test_tensorrt_rtx_reads_chosen_experts_in_place_and_stores_levels_once(tmp_path, algorithm):
    pytest.importorskip("tensorrt_rtx")
    import gpu_kernels

    sizes = EXPERTS | {"num_experts": 32, "hidden_size": 256, "moe_intermediate_size": 1024}
    model = checkpoints.random_model(family="qwen3_moe", num_hidden_layers=1, **sizes)
    bundle = ssdc.build(write(tmp_path, algorithm, model=model)[0], tmp_path / "bundle")
    graph = read_manifest(bundle)["graphs"]["target"]
    narrow, wide = graph["profiles"][0], graph["profiles"][-1]
    graphs.assert_engine_builds(bundle, graph | {"profiles": [narrow, wide]}, tmp_path)
    engine, weights = (tmp_path / "engine.plan").stat(), (bundle / "target.data").stat()
    assert engine.st_size < weights.st_size + (8 << 20)  # each shape adds nearly 4 MiB
    kernels = gpu_kernels.list_kernels(EngineBuilder(), bundle, graph, narrow)
    assert max(math.prod(x.shape) for kernel in kernels for x in kernel.outputs) < 256 * 1024


@pytest.mark.parametrize(
    ("algorithm", "platform", "precision"),
    [
        ("FP8", "rtx", "fp8"),
        ("NVFP4", "tensorrt", "nvfp4"),
        ("W4A16_NVFP4", "tensorrt", "fp16"),
        ("FP8", "jetpack6", "fp16"),
        ("FP8", "cuda", "fp8"),
        ("NVFP4", "cpu", "fp32"),
    ],
)
def test_the_default_precision(tmp_path, algorithm, platform, precision):
    recipe, _ = write(tmp_path, algorithm, platform=platform)
    assert ssdc.plan(recipe)["models"]["target"]["precision"] == precision


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ({"strategy": "tensor", "dynamic": False}, "fp8"),
        ({"strategy": "token", "dynamic": True}, "fp8"),
        ({"strategy": "group", "dynamic": True}, "fp16"),
    ],
)
def test_compressed_tensors_with_fp8_activations_is_kept_on_request(tmp_path, settings, precision):
    config = quantised.compressed_fp8("tensor")[1]
    config["config_groups"]["g"]["input_activations"] = {"type": "float", "num_bits": 8} | settings
    recipe, _ = write(tmp_path, (quantised.modelopt("FP8", 7.0)[0], config))
    assert ssdc.plan(recipe)["models"]["target"]["precision"] == "fp16"  # which every card has
    checkpoints.edit_section(recipe, "target", precision="fp8")
    if precision == "fp8":
        assert ssdc.plan(recipe)["models"]["target"]["precision"] == "fp8"
    else:
        with pytest.raises(ssdc.BuildError, match="unless the checkpoint has fp8 weights and"):
            ssdc.plan(recipe)
    scale = open_weights(tmp_path)[f"{DOWN}.weight"].grid.input_scale
    assert scale == (None if settings["dynamic"] else 7 / 448)


@pytest.mark.parametrize("name", ["input_scale", "activation_scale", None])
def test_a_static_fp8_checkpoint_may_have_either_name_for_its_scales_or_none(tmp_path, name):
    def pack(weight):
        values, parts = quantised.modelopt("FP8", 7.0)[0](weight)
        scale = parts.pop("input_scale")
        return values, parts | ({name: scale} if name else {})

    write(tmp_path, (pack, {"quant_method": "fp8", "activation_scheme": "static"}))
    assert open_weights(tmp_path)[f"{DOWN}.weight"].grid.input_scale == (name and 7 / 448)


@slow
def test_a_cpu_expands_nvfp4_or_says_that_it_rounds_it_again(tmp_path):
    recipe, model = write(tmp_path, "NVFP4", platform="cpu")
    bundle, prompt = ssdc.build(recipe, tmp_path / "bundle"), reference.random_prompt(9)
    generator = Generator(bundle, 1)
    expected = reference.logits(model, prompt)[-1]
    np.testing.assert_allclose(generator.logits(prompt)[0], expected, atol=1e-4)
    text = read_manifest(bundle)["built"]["conversions"]["target"]["text"]
    assert text.endswith("expanded to fp32. Its scales for activations are not used")
    with pytest.raises(ssdc.BuildError, match="ModelOpt checkpoint, which transformers cannot"):
        compare_with_transformers(bundle, generator)
    checkpoints.edit_section(recipe, "target", precision="int8")
    with pytest.warns(UserWarning, match="cannot hold nvfp4 in groups of 16, so 7 matrices are"):
        ssdc.build(recipe, tmp_path / "rounded")


@slow
@pytest.mark.parametrize("mixed", [False, True], ids=["excluded", "mixed"])
def test_the_plan_counts_each_module_as_the_config_has_it(tmp_path, mixed):
    model = checkpoints.random_model(hidden_size=256, intermediate_size=512, num_hidden_layers=1)
    attention, mlp = (f"{name}_proj" for name in "qkvo"), ("gate_proj", "up_proj", "down_proj")
    form = quantised.modelopt("NVFP4", ignore=["lm_head", f"{LAYER}.self_attn*"])
    recipe, _ = write(tmp_path, form, model=model, spare=(*attention,))
    if mixed:
        spare = (*mlp, "o_proj")
        quantised.quantise(tmp_path / "target", model, quantised.modelopt(), spare)
        layers = {name.removesuffix(".weight"): {"quant_algo": "FP8"} for name in QKV}
        layers[f"{LAYER}.mlp"] = {"quant_algo": "NVFP4", "group_size": 16}
        edit_settings(tmp_path, quant_algo="MIXED_PRECISION", quantized_layers=layers)
    plan, bundle = ssdc.plan(recipe), ssdc.build(recipe, tmp_path / "bundle")
    manifest = read_manifest(bundle)
    assert manifest["models"]["target"]["precision"] == "nvfp4"
    assert manifest["built"]["conversions"]["target"]["kept"] == (6 if mixed else 3)
    written = sum(path.stat().st_size for path in (*bundle.glob("*.onnx"), *bundle.glob("*.data")))
    assert plan["disk_bytes"] - plan["memory"]["weights"] == pytest.approx(written, rel=0.02)


@pytest.mark.parametrize(
    ("algorithm", "capability", "problem"),
    [
        ("FP8", 86, "fp8 needs SM 8.9, and Card has SM 8.6; choose fp16"),
        ("NVFP4", 90, "nvfp4 needs SM 10.0, and Card has SM 9.0; choose fp16"),
    ],
)
def test_the_plan_refuses_a_card_that_lacks_the_format(
    tmp_path, monkeypatch, algorithm, capability, problem
):
    pytest.importorskip("tensorrt_rtx")
    recipe, _ = write(tmp_path, algorithm, platform="auto")
    install_gpu(monkeypatch, "11.4.0", name="Card", capability=capability)
    with pytest.raises(ssdc.BuildError, match=problem):
        ssdc.plan(recipe)
    checkpoints.edit_section(recipe, "target", precision=PRECISIONS[algorithm])
    install_gpu(monkeypatch, "11.4.0", name="Card", capability=100)
    assert ssdc.plan(recipe)["platform"] == "tensorrt"


@pytest.mark.parametrize(
    ("algorithm", "precision", "platform", "problem"),
    [
        ("FP8", "nvfp4", "rtx", "unless the checkpoint has nvfp4 weights and activations"),
        ("W4A16_NVFP4", "nvfp4", "tensorrt", "unless the checkpoint has nvfp4 weights and act"),
        ("NVFP4", "nvfp4", "cuda", "cuda does not support; .* The nearest is int4"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(
    tmp_path, algorithm, precision, platform, problem
):
    with pytest.raises(ssdc.BuildError, match=problem):
        ssdc.plan(write(tmp_path, algorithm, precision, platform=platform)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_algo": "NVFP4_AWQ"}, "quant_algo is 'NVFP4_AWQ', and ssdc reads FP8"),
        ({"quant_algo": "FP8"}, "weight is stored as U8, not F8_E4M3"),
        ({"quant_algo": None}, "weight is quantised, but there is no quantization_config"),
        ({"group_size": 32}, "group_size is 32"),
        ({"quant_algo": "MIXED_PRECISION"}, "missing or damaged entry: 'quantized_layers'"),
        ({"ignore": 3}, "missing or damaged"),
    ],
)
def test_a_foreign_config_is_named(tmp_path, changes, message):
    recipe, _ = write(tmp_path, "NVFP4")
    edit_settings(tmp_path, **changes)
    with pytest.raises(ssdc.BuildError, match=message):
        ssdc.build(recipe, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("algorithm", "tensor", "value", "message"),
    [
        ("FP8", "input_scale", None, "input_scale is missing"),
        ("FP8", "input_scale", torch.tensor(-1.0), "input_scale is -1.0, which cannot be a scale"),
        ("FP8", "input_scale", torch.ones(3), r"input_scale has shape \(3,\)"),
        ("FP8", "pre_quant_scale", torch.ones(192), "pre_quant_scale belongs to AWQ"),
        ("NVFP4", "weight_scale_2", None, "weight_scale_2 is missing"),
        ("NVFP4", "weight_scale_2", torch.tensor(torch.nan), "weight_scale_2 is nan"),
        ("NVFP4", "weight_scale", torch.ones(64, 12), "weight_scale is stored as F32, not F8"),
        ("NVFP4", "weight", torch.ones(64, 192).byte(), r"weight has shape \(64, 192\), not"),
        ("NVFP4", "weight", None, r"down_proj\.weight is missing"),
    ],
)
def test_a_damaged_matrix_is_named(tmp_path, algorithm, tensor, value, message):
    write(tmp_path, algorithm)
    path = tmp_path / "target/model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes()) | {f"{DOWN}.{tensor}": value}
    safetensors.torch.save_file({name: x for name, x in tensors.items() if x is not None}, path)
    with pytest.raises(ssdc.BuildError, match=message):
        open_weights(tmp_path)
