"""`ssdc check` passes a sound bundle, and names the part of an unsound one that is wrong."""

import json
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from ssdc.cli import main
from ssdc.progress import Progress
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import compare
from ssdc_runtime.check.sampling import compare_sampling
from toys import checkpoints, parity, reference
from toys.backends import WatchedBackend


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def bundle(toy_bundle):
    return toy_bundle("partial", "tree")


def failures(bundle, backend):
    report = compare(bundle, Generator(bundle, backend=backend), "a test")
    return {comparison.name for comparison in report.comparisons if not comparison.passed}


def test_the_saved_logits_are_those_of_transformers(build):
    model = checkpoints.random_model(attention_bias=True, mlp_bias=True, head_dim=32)
    with np.load(build(model) / "target.probe.npz") as saved:
        expected = reference.logits(model, saved["tokens"].tolist())[-6:]
        np.testing.assert_allclose(saved["logits"], expected, atol=1e-4)


def test_a_sound_bundle_passes_and_agrees_with_transformers(bundle):
    result = check(bundle, "--reference")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "pass")
    assert re.search(
        r"target against transformers: KL -?0.00000, top-1 agreement 100", result.stdout
    )
    assert "Warning" not in result.stderr


def test_a_costly_precision_passes_with_a_warning_that_names_a_better_one(build):
    model = checkpoints.random_model(initializer_range=0.3)
    result = check(build(model, None, "int4"), "--reference", "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["passed"]) == (0, True)
    assert re.search(r"int4 costs .*`precision: int8`", document["warnings"][0])
    assert document["warnings"][0] in result.stderr


def test_damaged_weights_fail(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    data = np.memmap(copy / "draft.data", np.float32, mode="r+")
    data[-5000:] *= -1
    data.flush()
    assert "draft.data is damaged" in check(copy).stderr
    manifest = json.loads((copy / "manifest.json").read_text())
    del manifest["checksums"]  # as in a released bundle, where the saved logits must show it
    (copy / "manifest.json").write_text(json.dumps(manifest))
    result = check(copy, "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["passed"]) == (1, False)
    assert [c["name"] for c in document["comparisons"] if not c["passed"]] == [
        "draft: saved logits"
    ]


def test_a_cache_that_is_compacted_wrongly_fails_only_in_trees(bundle):
    wrong = failures(bundle, WatchedBackend({"target.sources": lambda data: bytes(len(data))}))
    assert "target: tree of 13" in wrong
    assert not wrong & {"target: saved logits", "target: prompt chunk"}


def test_a_sampling_graph_that_chooses_wrongly_fails(bundle):
    backend = WatchedBackend()

    def spoil(calls):
        if calls[-1].graph == "verify.rejection":
            backend.write("verify.result", 4, bytes(4))

    backend.after = spoil
    assert failures(bundle, backend) == {"rejection choices"}


def test_logits_that_are_not_finite_fail(bundle):
    backend = WatchedBackend()
    backend.after = lambda calls: backend.poison("target.logits")
    assert {"target: saved logits", "greedy choices"} <= failures(bundle, backend)


@pytest.mark.parametrize("context", [2, 30, 2048])
@pytest.mark.slow_after_first
def test_without_a_gpu_the_graphs_are_checked_on_the_cpu_and_it_says_so(
    build, monkeypatch, context
):
    monkeypatch.setattr("onnxruntime.get_available_providers", list)
    model = checkpoints.random_model(intermediate_size=128, max_position_embeddings=2048)
    result = check(
        build(model, model, "int4", platform="cuda", context=context, speculation=parity.TREE)
    )
    assert result.exit_code == 0
    assert "on the CPU, from the ONNX graphs and no engine" in result.stderr
    assert ("window 1024" in result.stdout) == (context == 2048)


def test_a_prompt_chunk_that_is_wrong_only_in_a_late_window_fails(build):
    model = checkpoints.random_model(max_position_embeddings=4096, num_hidden_layers=1)
    bundle, backend = (
        build(model, platform="cuda", precision="fp16", context=2100),
        WatchedBackend(),
    )

    def spoil(calls):
        ports = {port.buffer: port for port in calls[0].inputs}
        if (
            "target.start" in ports
            and ports["target.tokens"].shape == [512]
            and backend.array(ports["target.start"]) > 1000
        ):
            backend.zero("target.cache.0.value")

    backend.after = spoil
    assert any("prompt chunk, window" in name for name in failures(bundle, backend))


@pytest.fixture(scope="module")
def batched(build, target):
    return build(target, checkpoints.blurred(target), slots=3, speculation=parity.TREE)


@pytest.mark.parametrize(
    ("tampered", "names"),
    [
        (None, set()),
        ("target-2.prefix", {"slot 2, single steps"}),
        ("target-1.sources", {"slot 1, tree"}),
    ],
)
def test_every_slot_is_checked(batched, tampered, names):
    wrong = failures(batched, WatchedBackend({tampered: lambda data: bytes(len(data))}))
    assert all(any(name in failure for failure in wrong) for name in names)
    assert {failure[:14] for failure in wrong if "slot" in failure} == {
        f"target: {name[:6]}" for name in names
    }
    assert bool(wrong) == bool(names)


def test_a_pass_that_is_wrong_only_with_several_busy_slots_fails(batched):
    backend = WatchedBackend()

    def spoil(calls):
        ports = {port.buffer: port for port in calls[0].inputs}
        if "target.places" in ports:
            span = ports["target.positions"].shape[0]
            if len(set(backend.array(ports["target.places"]) // span)) > 1:
                backend.zero("target.packed")

    backend.after = spoil
    assert failures(batched, backend) == {f"target: slot {n}, with others" for n in range(3)}


@pytest.fixture(scope="module")
def for_a_gpu(build, target):
    return build(target, target, "fp16", platform="cuda", speculation=parity.TREE)


@pytest.mark.parametrize(
    ("buffer", "graphs"),
    [
        (None, set()),
        ("verify.keys", {"verify.coupled", "verify.unfiltered", "verify.rejection"}),
        ("verify.uniforms", {"verify.rejection"}),
        ("verify.draft", {"verify.rejection"}),
        (
            "verify.tokens",
            {"verify.greedy", "verify.coupled", "verify.unfiltered", "verify.rejection"},
        ),
        ("verify.counts", {"verify.scores", "verify.scores.wide"}),
        ("verify.mask", {"verify.mask"}),
        ("propose.bias", {"propose.mask"}),
        ("verify.chosen", {"verify.logprobs"}),
        ("propose.keys", {"propose.coupled", "propose.unfiltered", "propose.rejection"}),
        ("propose.distribution", {"propose.rejection"}),
    ],
)
def test_a_sampling_graph_that_differs_from_the_cpus_fails(for_a_gpu, buffer, graphs):
    device = WatchedBackend({buffer: lambda data: bytes(len(data))})
    device.after = lambda calls: buffer in device.sizes and device.zero(buffer)
    backends = {"target": device, "draft": device}
    comparisons = list(compare_sampling(for_a_gpu, read_manifest(for_a_gpu), backends, Progress()))
    assert len(comparisons) == 16
    assert {c.name.split()[0].removesuffix(".few") for c in comparisons if not c.passed} == graphs


def test_a_damaged_probe_is_named(bundle, tmp_path):
    probe = shutil.copytree(bundle, tmp_path / "copy") / "target.probe.npz"
    probe.write_bytes(b"PK\3\4".ljust(probe.stat().st_size))
    assert "target.probe.npz is damaged" in check(tmp_path / "copy").stderr
