"""What surrounds the kernels: the files, the choice of a path, and the pool of threads."""

import json
import multiprocessing
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from ssdc_runtime import Generator, _core
from toys import checkpoints, reference
from toys.released import UsersBackend

PROMPT = reference.random_prompt(70)
on_linux = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


@pytest.fixture(scope="module")
def large(build):
    """Enough for its kernels to share their work."""
    model = checkpoints.random_model(hidden_size=256, intermediate_size=512)
    return build(model, model, precision="int8", slots=4)


@pytest.mark.parametrize(("precision", "most_kl"), [("fp32", 1e-9), ("int8", 1e-3), ("int4", 1e-3)])
@pytest.mark.slow_after_first
def test_a_runtime_without_the_kernels_runs_the_bundle(build, precision, most_kl):
    model = checkpoints.random_model(intermediate_size=128)
    bundle = build(model, checkpoints.blurred(model), precision=precision, slots=2)
    for path in bundle.glob("*.onnx"):
        onnx.checker.check_model(path)
        functions = onnx.load(path, load_external_data=False).functions
        assert {node.domain for function in functions for node in function.node} <= {""}
    ours = Generator(bundle, 1)
    stock = Generator(bundle, backend=UsersBackend())
    tree = PROMPT, [1, 2, 3, 4], [0, 0, 1, 3]
    assert not np.array_equal(ours.logits(*tree), stock.logits(*tree))
    assert reference.mean_kl(ours.logits(*tree), stock.logits(*tree)) < most_kl
    if precision == "fp32":
        options = {"max_tokens": 30, "temperature": 0.8, "top_k": 20, "seed": 1}
        assert stock.generate(PROMPT, **options).tokens == ours.generate(PROMPT, **options).tokens


def test_only_a_bundle_with_our_kernels_needs_the_newer_format(build, target, large):
    fused = build(target, platform="cuda", precision="fp16", attention="fused")
    for bundle, expected in ((large, 2), (fused, 1)):
        assert json.loads((bundle / "manifest.json").read_text())["format"] == expected


def test_the_path_is_the_best_that_is_allowed(monkeypatch):
    paths = _core.usable_cpu_paths()
    assert paths[-1] == "portable"
    for given, expected in (("", paths[0]), ("Auto", paths[0]), (" PORTABLE ", "portable")):
        monkeypatch.setenv("SSDC_CPU", given)
        assert _core.chosen_cpu_path() == expected
    if "avx2" in paths:
        monkeypatch.setenv("SSDC_CPU", "AVX-512")  # a limit, which the processor need not reach
        assert _core.chosen_cpu_path() == paths[0]


def test_an_unknown_path_is_named(large, monkeypatch):
    monkeypatch.setenv("SSDC_CPU", "abacus")
    with pytest.raises(ValueError, match=r'SSDC_CPU is "abacus".*portable, or auto'):
        Generator(large)


@on_linux
def test_all_graphs_and_slots_share_one_pool(large):
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    Generator(large, 1).generate(PROMPT, max_tokens=2)  # libraries may start threads of their own
    before = threads()
    generator = Generator(large, 3)
    for options in (
        {},
        {"temperature": 1, "logprobs": 2},
        {"temperature": 1, "verify": "rejection"},
    ):
        generator.generate(PROMPT, max_tokens=20, **options)
    assert len(threads() - before) == 2


@on_linux
@pytest.mark.timeout(60)
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_the_child_of_a_fork_goes_on(large):
    generator, context = Generator(large, 2), multiprocessing.get_context("fork")
    expected, answers = generator.generate(PROMPT, max_tokens=20).tokens, context.SimpleQueue()
    child = context.Process(
        target=lambda: answers.put(generator.generate(PROMPT, max_tokens=20).tokens), daemon=True
    )
    child.start()
    assert answers.get() == expected
    child.join()
