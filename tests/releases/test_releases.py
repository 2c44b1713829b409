"""What a release wrote must open, and give the same tokens, in every later one.

Each folder here is one release's, written by record.py. If a test fails, mend the code, and leave
the folder as it is.
"""

import json
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

import ssdc
from ssdc.recipe import read_recipe
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from standins.machine import remove_gpus
from toys import parity

HERE = Path(__file__).parent


def stored(filename):
    return {
        (path.parent.name, name): entry
        for path in sorted(HERE.glob(f"*/{filename}"))
        for name, entry in json.loads(path.read_text()).items()
    }


BUNDLES, RECIPES = stored("tokens.json"), stored("recipes.json")


def recipe_of(release, name):
    return RECIPES[release, f"toys/{name}.yaml"]


def bundles_with(key):
    return [bundle for bundle in BUNDLES if recipe_of(*bundle)[key] not in (None, 1)]


def load(bundle):
    if read_manifest(bundle)["platform"] == "cpu":
        return Generator(bundle, threads=1)
    pytest.importorskip("onnxruntime", minversion="1.25")  # which has TensorScatter for a CPU
    return parity.on_the_cpu(bundle)


def assert_same_tokens(generator, expected):
    for mode in expected["modes"]:
        for case in expected["cases"]:
            assert generator.generate(**case["request"], mode=mode).tokens == case["tokens"], mode


def only_keys_of(old, new):
    """A later release may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: only_keys_of(old[key], new[key]) for key in old.keys() & new.keys()}
    return new


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """A release's toy checkpoints, with its bundles under bundles/."""

    @cache
    def unpacked(release):
        folder = tmp_path_factory.mktemp(release)
        with tarfile.open(HERE / release / "bundles.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        return folder

    return unpacked


@pytest.fixture(scope="module")
def opened(unpacked):
    return cache(lambda release, name: load(unpacked(release) / "bundles" / name))


def test_every_stored_recipe_has_its_record():
    assert BUNDLES
    assert {HERE.joinpath(*recipe) for recipe in RECIPES} == set(HERE.glob("*/*/*.yaml"))
    assert {(path.parts[-3], path.stem) for path in HERE.glob("*/toys/*.yaml")} == set(BUNDLES)


@pytest.mark.parametrize(("release", "name"), BUNDLES)
def test_a_bundle_gives_the_same_tokens_in_every_mode(opened, release, name):
    generator, expected = opened(release, name), BUNDLES[release, name]
    assert_same_tokens(generator, expected)
    request = expected["cases"][1]["request"] | {"verify": "rejection"}
    for mode, tokens in expected["rejection"].items():
        assert generator.generate(**request, mode=mode).tokens == tokens, mode


@pytest.mark.parametrize(("release", "name"), bundles_with("draft"))
def test_its_drafter_still_guesses_right(opened, release, name):
    """The tokens alone would not show a broken one."""
    case = BUNDLES[release, name]["cases"][0]
    for mode in BUNDLES[release, name]["modes"][1:]:
        options = {"mode": mode, "depth": 2, "deterministic": True, "fallback": "redraft"}
        result = opened(release, name).generate(**case["request"], **options)
        assert result.tokens == case["tokens"], mode
        assert result.stats.accepted - result.stats.looked_up >= 3, mode


@pytest.mark.parametrize("option", [{"logit_bias": {3: 1}}, {"min_tokens": 2}], ids=str)
def test_a_bundle_without_masks_says_to_rebuild_it(opened, option):
    generator = opened("17d28c5", "fp32-tree")
    with pytest.raises(ValueError, match=f"{next(iter(option))} needs .* rebuild it"):
        generator.generate([1], **option)
    first = generator.generate([1, 2], max_tokens=5).tokens[0]
    assert generator.generate([1, 2], stop_token_ids=[first], prompt_logprobs=1).tokens == [first]


@pytest.mark.parametrize(("release", "name"), bundles_with("slots"))
def test_its_slots_answer_several_requests_at_once(opened, release, name):
    generator, expected = opened(release, name), BUNDLES[release, name]
    cases = [(case, mode) for mode in expected["modes"] for case in expected["cases"]]
    streams = [generator.stream(**case["request"], mode=mode) for case, mode in cases]
    for stream in streams[: generator.slots]:
        next(stream)
    assert generator.free_slots == 0
    with ThreadPoolExecutor(len(streams)) as pool:
        answers = list(pool.map(lambda stream: stream.result().tokens, streams))
    assert answers == [case["tokens"] for case, _ in cases]


@pytest.mark.parametrize(("release", "path"), RECIPES)
def test_a_recipe_has_the_same_values(release, path):
    old, new = RECIPES[release, path], read_recipe(HERE / release / path).model_dump(mode="json")
    assert only_keys_of(old, new) == old


@pytest.mark.parametrize(("release", "name"), BUNDLES)
def test_a_toy_recipe_still_builds(unpacked, tmp_path, monkeypatch, release, name):
    """A later compiler may round weights differently, so only fp32 must give the same tokens."""
    remove_gpus(monkeypatch)  # so that it only exports
    recipe = shutil.copy(HERE / release / "toys" / f"{name}.yaml", unpacked(release))
    bundle, expected = ssdc.build(recipe, tmp_path / "bundle"), BUNDLES[release, name]
    old = read_manifest(unpacked(release) / "bundles" / name)["models"]["target"]["precision"]
    assert read_manifest(bundle)["models"]["target"]["precision"] == old
    if old == "fp32":
        assert_same_tokens(load(bundle), expected)
    else:
        request = expected["cases"][0]["request"]
        assert len(load(bundle).generate(**request).tokens) == request["max_tokens"]
