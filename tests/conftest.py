import gc
import signal
from functools import cache

import huggingface_hub.constants
import pytest
import torch
import transformers

import ssdc
from ssdc_runtime import Generator
from standins.cuda import BROKEN_RULES
from toys import checkpoints

SHAPES = {"chain": {"depth": 4, "nodes": 4}, "tree": {"depth": 4, "nodes": 12}}


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    torch.set_num_threads(1)  # tiny models only wait on one another's threads
    transformers.logging.disable_progress_bar()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("slow_after_first") and not item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)  # which would move too
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _the_stand_ins_rules_are_kept():
    yield
    broken, BROKEN_RULES[:] = list(BROKEN_RULES), []
    assert not broken


@pytest.fixture(autouse=True)
def _no_collection_on_the_drivers_thread(request):
    """Freeing a backend calls CUDA, which a host function may not do."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def target():
    return checkpoints.random_model()


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Builds a bundle from models and recipe settings."""

    def build(*models, **settings):
        folder = tmp_path_factory.mktemp("toy")
        return ssdc.build(checkpoints.write_recipe(folder, *models, **settings), folder / "bundle")

    return build


@pytest.fixture(scope="session")
def toy_bundle(target, build):
    """The toy target with a "perfect", "partial" or "useless" draft, as a "chain" or a "tree"."""
    drafts = {
        "perfect": target,
        "partial": checkpoints.blurred(target),
        "useless": checkpoints.random_model(seed=9, num_hidden_layers=1, hidden_size=32),
    }
    return cache(lambda draft, shape: build(target, drafts[draft], speculation=SHAPES[shape]))


@pytest.fixture(scope="session")
def toy(toy_bundle):
    """As `toy_bundle`, but a generator that tests share."""
    return cache(lambda draft, shape: Generator(toy_bundle(draft, shape), threads=1))
