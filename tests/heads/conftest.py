from functools import cache

import pytest
import torch

import ssdc
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from toys import blocks, checkpoints, heads, reference


@pytest.fixture(scope="session")
def base():
    """A target with enough layers to tap."""
    return checkpoints.random_model(num_hidden_layers=3, intermediate_size=128)


@pytest.fixture(scope="session")
def prompt():
    return reference.random_prompt(4)


@pytest.fixture(params=["medusa", "eagle3", "dflash"])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def fitted(base, prompt):
    """Heads that have half learnt the target's likeliest answers to the prompt."""

    @cache
    def fitted(kind):
        torch.manual_seed(0)
        starts = reference.sequence_probabilities(base, prompt, 3, {"top_k": 2}, 0.01)
        texts = [[*prompt, *s, *reference.greedy(base, [*prompt, *s], 40)] for s in starts]
        if kind == "medusa":
            return heads.fit(heads.Medusa(base), base, texts, 30)
        if kind == "dflash":
            return heads.fit(blocks.DFlash(base), base, texts, 30)
        scored = sorted({token for text in texts for token in text})
        return heads.fit(heads.Eagle3(base, scored), base, texts, 40)

    return fitted


@pytest.fixture(scope="session")
def build_head(tmp_path_factory, base):
    def build_head(head, precision="fp32", target=base, **settings):
        folder = tmp_path_factory.mktemp("head")
        recipe = heads.write_recipe(folder, target, head, precision, **settings)
        return ssdc.build(recipe, folder / "bundle")

    return build_head


@pytest.fixture(scope="session")
def bundle_with(build_head, fitted):
    shapes = {
        "tree": {"speculation": {"depth": 3, "nodes": 10}},
        "adaptive": {},
        "slots": {"speculation": {"depth": 3, "nodes": 6}, "slots": 3},
    }

    @cache
    def bundle_with(kind, shape):
        bundle = build_head(fitted(kind), **shapes[shape])
        models = read_manifest(bundle)["models"]
        models["target"]["parameters"] *= 100  # or the policy would find the heads too dear
        checkpoints.edit_json(bundle / "manifest.json", models=models)
        return bundle

    return bundle_with


@pytest.fixture(scope="session")
def generator_with(bundle_with):
    return cache(lambda kind, shape: Generator(bundle_with(kind, shape), threads=1))
