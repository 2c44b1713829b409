"""Bundles are whole or absent, are rebuilt only when stale, and say what is wrong with them."""

import errno
import shutil
import signal
import subprocess
import sys

import pytest

import ssdc
from ssdc.progress import Progress
from ssdc_runtime import BundleError, Generator
from toys import checkpoints


@pytest.fixture
def recipe(tmp_path, target):
    return checkpoints.write_recipe(tmp_path, target, target)


@pytest.fixture
def bundle(recipe):
    return ssdc.build(recipe, recipe.parent / "out/bundle")


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def during_export(action):
    progress = Progress()
    progress.track = lambda items, label: (action() or item for item in items)
    return progress


def test_an_up_to_date_bundle_is_kept(recipe, bundle):
    before = contents(bundle)
    assert contents(ssdc.build(recipe, bundle)) == before
    assert contents(ssdc.build(recipe, bundle, force=True)) != before


@pytest.mark.parametrize("change", ["recipe", "weights", "damage"])
def test_a_stale_bundle_is_rebuilt(recipe, bundle, change):
    before = contents(bundle)
    if change == "recipe":
        recipe.write_text(recipe.read_text().replace("192", "100"))
    elif change == "weights":
        checkpoints.save(checkpoints.random_model(seed=5), recipe.parent / "draft")
    else:
        (bundle / "draft.data").unlink()
    after = contents(ssdc.build(recipe, bundle))
    assert after.keys() == before.keys()
    assert after["manifest.json"] != before["manifest.json"]


def test_a_full_disk_loses_nothing(recipe, bundle):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(bundle)
    with pytest.raises(ssdc.BuildError, match="No space left"):
        ssdc.build(recipe, bundle, force=True, progress=during_export(fill))
    assert contents(bundle) == before
    assert list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("moment", ["ssdc.progress.Progress.track", "pathlib.Path.rename"])
@pytest.mark.slow_after_first
def test_a_killed_build_loses_nothing(recipe, bundle, moment):
    """On a file system that cannot exchange two folders, and so takes two renames."""
    before = contents(bundle)
    program = f"""
import os, pathlib, ssdc, ssdc_runtime
ssdc_runtime.store.staging.exchange = lambda *folders: False
original = {moment}
{moment} = lambda *arguments: (original(*arguments), os.kill(os.getpid(), 9))
ssdc.build({str(recipe)!r}, {str(bundle)!r}, force=True)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    with pytest.raises(ZeroDivisionError):  # even a rerun that fails restores the old bundle
        ssdc.build(recipe, bundle, force=True, progress=during_export(lambda: 1 / 0))
    assert contents(bundle) == before
    Generator(ssdc.build(recipe, bundle, force=True))
    assert list(bundle.parent.iterdir()) == [bundle]


def test_two_builds_cannot_share_an_output(recipe, bundle):
    progress = during_export(lambda: ssdc.build(recipe, bundle, force=True))
    with pytest.raises(ssdc.BuildError, match="another build"):
        ssdc.build(recipe, bundle, force=True, progress=progress)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
@pytest.mark.parametrize("folder", ["out/bundle", "elsewhere"])
@pytest.mark.slow_after_first
def test_a_folder_with_other_files_is_refused(recipe, bundle, folder, name):
    output = recipe.parent / folder
    output.mkdir(exist_ok=True)
    (output / name).write_text('{"mine": true}')
    before = contents(output)
    with pytest.raises(ssdc.BuildError, match="not part of a bundle"):
        ssdc.build(recipe, output, force=True)
    assert contents(output) == before


def test_a_moved_bundle_needs_no_checkpoint(recipe, bundle, tmp_path, monkeypatch):
    expected = Generator(bundle).generate("Hi", max_tokens=9).tokens
    bundle.rename(tmp_path / "a name with spaces é")
    shutil.rmtree(tmp_path / "target")
    monkeypatch.chdir(tmp_path / "draft")
    assert Generator("../a name with spaces é").generate("Hi", max_tokens=9).tokens == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: (b / "manifest.json").unlink(), "no manifest.json"),
        (lambda b: (b / "manifest.json").write_text("{"), "not valid JSON"),
        (lambda b: (b / "tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda b: (b / "draft.data").write_bytes(b"short"), "draft.data has 5 bytes"),
        (lambda b: checkpoints.edit_json(b / "manifest.json", format=99), "format 99.*upgrade"),
        (lambda b: checkpoints.edit_json(b / "manifest.json", context="x"), "context must be"),
        (
            lambda b: checkpoints.edit_json(b / "manifest.json", files={"../x": 1}),
            "inside the bundle",
        ),
    ],
)
def test_a_damaged_bundle_is_a_catchable_error(toy_bundle, tmp_path, damage, message):
    bundle = checkpoints.edited_bundle(toy_bundle("perfect", "chain"), tmp_path)
    damage(bundle)
    with pytest.raises(BundleError, match=message):
        Generator(bundle)


def exported(recipe, bundle, fail_at=None):
    """The label of each part that a build works on."""
    labels, progress = [], Progress()

    def track(items, label):
        if label == fail_at:
            raise KeyboardInterrupt
        labels.append(label)
        return items

    progress.track = track
    ssdc.build(recipe, bundle, progress=progress)
    return labels


def test_only_what_changed_is_made_again(recipe, bundle):
    before = contents(bundle)
    checkpoints.save(checkpoints.random_model(seed=5), recipe.parent / "draft")
    assert exported(recipe, bundle) == ["Exporting the draft", "Probing the draft"]
    changed = {name for name, entry in contents(bundle).items() if entry != before[name]}
    assert changed == {"draft.onnx", "draft.data", "draft.probe.npz", "manifest.json"}


def test_an_interrupted_build_resumes_and_leaves_the_old_bundle_whole(recipe, bundle):
    before = contents(bundle)
    recipe.write_text(recipe.read_text().replace("192", "100"))
    with pytest.raises(KeyboardInterrupt):
        exported(recipe, bundle, fail_at="Exporting the draft")
    assert contents(bundle) == before
    assert exported(recipe, bundle) == ["Exporting the draft"]
    assert list(bundle.parent.iterdir()) == [bundle]
    fresh = contents(ssdc.build(recipe, recipe.parent / "fresh"))
    for name, (content, _) in contents(bundle).items():
        assert name == "manifest.json" or content == fresh[name][0]


def test_a_piece_taken_from_the_old_bundle_is_never_written_over(recipe, bundle):
    before = contents(bundle)
    for role in ("draft", "target"):  # the first attempt links the target, the second remakes it
        checkpoints.save(checkpoints.random_model(seed=5), recipe.parent / role)
        with pytest.raises(KeyboardInterrupt):
            exported(recipe, bundle, fail_at="Probing the draft")
    assert contents(bundle) == before


def test_a_failed_rename_keeps_what_was_made(recipe, monkeypatch):
    def busy(source, destination):
        raise OSError(errno.EBUSY, "Device or resource busy")

    bundle = recipe.parent / "bundle"
    with monkeypatch.context() as patch:
        patch.setattr(type(bundle), "rename", busy)
        with pytest.raises(ssdc.BuildError, match="busy"):
            ssdc.build(recipe, bundle)
    made = contents(recipe.parent / ".bundle.partial")
    assert contents(ssdc.build(recipe, bundle))["draft.onnx"] == made["draft.onnx"]


def test_the_working_directory_is_not_replaced(recipe, bundle, monkeypatch):
    monkeypatch.chdir(bundle)
    with pytest.raises(ssdc.BuildError, match="from outside"):
        ssdc.build(recipe, ".", force=True)


def test_asking_whether_a_bundle_fits_rebuilds_nothing(recipe, bundle):
    before = contents(bundle)
    assert contents(ssdc.build(recipe, bundle, memory="64GiB")) == before
