"""Loading a bundle whose files were damaged, moved or linked, or whose manifest is too large."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from ssdc_runtime import BundleError, Generator
from ssdc_runtime.bundle import checksum, read_manifest
from toys import checkpoints
from toys.backends import WatchedBackend


@pytest.fixture
def bundle(toy_bundle, tmp_path):
    return shutil.copytree(toy_bundle("partial", "tree"), tmp_path / "bundle")


def damage(path):
    """Changes some bytes, but neither the size nor the time of modification."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (0, "ef46db3751d8e999"),
        (31, "0f187c62b1e722b7"),
        (45, "90befe4ffd33063b"),
        (1 << 18, "1c1833a8af08d660"),
        (700_001, "0f623d4689a758c5"),
    ],
)
def test_the_checksum_is_xxh64(tmp_path, size, expected):
    (tmp_path / "file").write_bytes(bytes(index * 7 % 251 for index in range(size)))
    assert checksum(tmp_path / "file") == expected


@pytest.mark.parametrize("name", ["target.data", "draft.onnx", "tokenizer.json"])
@pytest.mark.parametrize("pause", [0, 0.05])
def test_a_file_that_changes_after_it_has_passed_is_named(bundle, name, pause):
    time.sleep(pause)
    Generator(bundle)
    damage(bundle / name)
    for _ in range(2):
        with pytest.raises(BundleError, match=f"{name} is damaged"):
            Generator(bundle)


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts bytes through /proc")
def test_files_are_read_again_only_after_a_move_or_on_request(bundle):
    def reads_weights(folder, **settings):
        def count():
            return int(Path("/proc/self/io").read_text().split()[1])

        before = count()
        manifest = read_manifest(folder, **settings)
        return count() - before > sum(manifest["files"].values())

    time.sleep(0.05)
    assert [reads_weights(bundle), reads_weights(bundle)] == [True, False]
    assert reads_weights(bundle, afresh=True)
    assert reads_weights(bundle.rename(bundle.with_name("moved")))


@pytest.mark.parametrize("linked", ["*", "*.data", "*.onnx"])
def test_files_may_be_links_to_anywhere(bundle, toy, tmp_path, linked):
    for index, path in enumerate(sorted(bundle.glob(linked))):
        (folder := tmp_path / str(index)).mkdir()
        path.symlink_to(path.rename(folder / "blob"))
    expected = toy("partial", "tree").generate([1, 2], max_tokens=20).tokens
    assert Generator(bundle).generate([1, 2], max_tokens=20).tokens == expected


@pytest.mark.parametrize(
    ("text", "limit"),
    [("[" * 33, "32 levels"), ("[" + "0," * 2_200_000, "values"), (" " * (65 << 20), "64 MiB")],
    ids=["deep", "many", "long"],
)
def test_a_manifest_past_a_limit_is_refused(tmp_path, text, limit):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(BundleError, match=f"over the limit of.*{limit}"):
        read_manifest(tmp_path)


def test_brackets_in_a_template_are_not_nesting(bundle, tmp_path):
    template = '\\"' + "{[" * 40 + "\\"
    checkpoints.edited_bundle(bundle, tmp_path / "edited", chat_template=template)
    assert read_manifest(tmp_path / "edited")["chat_template"] == template


def test_a_manifests_penalties_and_length_are_defaults(bundle, toy):
    defaults = {"presence_penalty": 2.0, "frequency_penalty": 1.0, "max_tokens": 25}
    manifest = read_manifest(bundle) | {"sampling": defaults}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    expected = toy("partial", "tree").generate([1], **defaults).tokens
    assert Generator(bundle).generate([1]).tokens == expected


def test_no_shape_is_timed_only_on_its_first_run(build, target):
    backend, runs = WatchedBackend(), {}
    run = backend.run
    # So slow that the budget for timing leaves no repeats.
    backend.run = lambda step: (
        runs.update({step: runs.get(step, 0) + 1}),
        time.sleep(0.11),
        run(step),
    )
    Generator(build(target), backend=backend)
    assert min(runs.values()) >= 2
