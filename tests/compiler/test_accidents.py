"""Damaged files, stray files, links and killed builds cost neither a bundle nor a user's file."""

import itertools
import json
import os
import shutil
import sys

import pytest

import ssdc
from ssdc import export, pipeline
from ssdc.progress import Progress
from ssdc_runtime import BundleError
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check.comparisons import check
from ssdc_runtime.engines import finishing
from ssdc_runtime.store import cache, staging
from ssdc_runtime.store.manifest import write_manifest
from toys import checkpoints


@pytest.fixture(scope="module")
def original(tmp_path_factory, target):
    recipe = checkpoints.write_recipe(tmp_path_factory.mktemp("original"), target)
    return recipe, ssdc.build(recipe, recipe.parent / "bundle")


@pytest.fixture
def recipe(original):
    return original[0]


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "out/bundle")


@pytest.fixture
def engines(monkeypatch):
    """The names of the engines that get built, by a builder that only copies the ONNX."""

    class Builder:
        identity, messages, built = {"tensorrt": "1", "gpu": None}, (), []

        def build(self, folder, graph, engine):
            self.built.append(engine.name)
            shutil.copyfile(folder / graph["onnx"], engine)

    for module in (pipeline, finishing):
        monkeypatch.setattr(module, "open_builders", lambda *_: {"target": Builder()})
    monkeypatch.setattr(finishing, "export_problems", lambda *_: ())
    return Builder.built


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def spoil(path):
    """Its size and times stay as they were."""
    before = path.stat()
    with path.open("rb+") as file:
        file.seek(before.st_size // 2)
        file.write(b"\xfe" * 8)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["target.data", "tokenizer.json"])
def test_a_damaged_file_is_caught_and_only_it_is_made_again(recipe, bundle, name):
    before, kept = contents(bundle), (bundle / "target.probe.npz").stat().st_ino
    spoil(bundle / name)
    for command in (check, ssdc.build):
        with pytest.raises(BundleError, match=f"{name} is damaged"):
            command(bundle)
    assert contents(ssdc.build(recipe, bundle)) == before
    assert (bundle / "target.probe.npz").stat().st_ino == kept


def test_only_a_run_trusts_files_that_seem_untouched(recipe, bundle, monkeypatch):
    asked = []
    for module in ("engines.finishing", "engines.builders", "check.comparisons"):
        monkeypatch.setattr(
            f"ssdc_runtime.{module}.read_manifest",
            lambda folder, afresh=False: asked.append(afresh) or read_manifest(folder),
        )
    ssdc.build(recipe, bundle, reread=False)
    ssdc.build(recipe, bundle)
    ssdc.build(bundle)
    check(bundle)
    assert asked[:4] == [False, True, True, True]
    assert not any(asked[4:])


def test_a_piece_damaged_after_an_interruption_is_made_again(recipe, original, tmp_path):
    progress = Progress()
    progress.track = lambda items, label: 1 / 0 if label.startswith("Probing") else items
    with pytest.raises(ZeroDivisionError):
        ssdc.build(recipe, tmp_path / "bundle", progress=progress)
    spoil(tmp_path / ".bundle.partial/target.data")
    assert contents(ssdc.build(recipe, tmp_path / "bundle")) == contents(original[1])


def test_engines_outlive_a_compiler_that_writes_the_same_graphs(
    recipe, bundle, engines, monkeypatch
):
    ssdc.build(bundle)
    engines.clear()
    hashed, checksum = [], cache.checksum
    monkeypatch.setattr(cache, "checksum", lambda path: hashed.append(path.name) or checksum(path))
    for module in (export, pipeline):
        monkeypatch.setattr(module, "compiler_key", lambda: "the next version")
    ssdc.build(recipe, bundle)
    assert (engines, sorted(hashed)) == ([], sorted(read_manifest(bundle)["files"]))
    spoil(bundle / "target.plan")
    ssdc.build(bundle)
    assert engines == ["target.plan"]
    spoil(bundle / "target.plan")
    spoil(bundle / "target.data")
    with pytest.raises(ssdc.BuildError, match=r"target\.data .* damaged; copy it again"):
        ssdc.build(bundle)


def test_other_weights_in_the_same_graph_get_another_engine(tmp_path, target, engines):
    recipe = checkpoints.write_recipe(tmp_path, target)
    ssdc.build(recipe, tmp_path / "bundle")
    engines.clear()
    checkpoints.save(checkpoints.blurred(target), tmp_path / "target")
    ssdc.build(recipe, tmp_path / "bundle")
    assert engines == ["target.plan"]


def test_a_bundle_with_no_checksums_is_finished(bundle, engines):
    manifest = read_manifest(bundle)
    del manifest["checksums"]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    finished = read_manifest(ssdc.build(bundle), afresh=True)
    assert finished["checksums"].keys() == finished["files"].keys() > {*engines} > set()


@pytest.mark.parametrize("left", [100, None])
def test_a_lost_manifest_is_rebuilt_and_the_users_files_stay(recipe, bundle, left):
    before, manifest = contents(bundle), bundle / "manifest.json"
    os.truncate(manifest, left) if left else manifest.unlink()
    (bundle / "target.old.onnx").touch()
    with pytest.raises(ssdc.BuildError, match=r"not part of a bundle \(target.old.onnx\)"):
        ssdc.build(recipe, bundle)
    (bundle / "target.old.onnx").unlink()
    strays = dict.fromkeys([".DS_Store", "._target.data", "Thumbs.db", ".gitignore"], b"mine")
    (bundle / "@eaDir").mkdir()
    for name in (*strays, "@eaDir/index"):
        (bundle / name).write_bytes(b"mine")
    assert contents(ssdc.build(recipe, bundle)) == before | strays
    assert (bundle / "@eaDir/index").read_bytes() == b"mine"


@pytest.mark.parametrize("left", ["{", "{}"])
def test_a_users_file_that_is_named_like_ours_outlives_a_lost_manifest(recipe, bundle, left):
    before, strays = contents(bundle), {"draft.onnx": b"mine", "verify.notes.data": b"mine"}
    for name, content in (strays | {"manifest.json": left.encode()}).items():
        (bundle / name).write_bytes(content)
    assert contents(ssdc.build(recipe, bundle)) == before | strays


def test_a_changed_byte_in_the_manifest_is_noticed(recipe, bundle):
    before, manifest = contents(bundle), bundle / "manifest.json"
    manifest.write_bytes(before["manifest.json"].replace(b"[assistant]", b"[assistanu]"))
    with pytest.warns(UserWarning, match="edited or damaged"):
        check(bundle)
    assert contents(ssdc.build(recipe, bundle)) == before


@pytest.mark.parametrize("command", [ssdc.plan, ssdc.build])
def test_an_output_inside_a_file_is_refused(recipe, command):
    with pytest.raises(ssdc.BuildError, match="inside the file"):
        command(recipe, recipe / "bundle")


def test_every_file_of_a_bundle_is_known_by_its_name(build, target):
    bundle = build(target, target, engine_size="100KB", slots=2)
    (bundle / "manifest.json").write_text("{")
    staging.check_replaceable(bundle)


@pytest.mark.parametrize("start", ["recipe", "bundle"])
def test_a_bundle_of_links_is_built_over_and_their_targets_are_untouched(
    recipe, bundle, engines, tmp_path, start
):
    store = bundle.rename(tmp_path / "store")
    bundle.mkdir()
    for path in store.iterdir():
        (bundle / path.name).symlink_to(f"../../store/{path.name}")
    before = {path: path.stat().st_ctime_ns for path in store.iterdir()}
    if start == "recipe":
        (bundle / "target.data").unlink()
        (bundle / "target.data").symlink_to("nowhere")
    ssdc.build(*([recipe] if start == "recipe" else []), bundle)
    assert {path: path.stat().st_ctime_ns for path in store.iterdir()} == before
    shutil.rmtree(store)
    assert check(bundle).passed


def is_killed(work, operation):
    """Whether a process that does `work` gets as far as that many operations on files."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 9)
        return code == 9
    count, code = itertools.count(), 1
    changes = ("os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir", "ctypes.dlsym")

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in changes) and next(count) == operation:
            os._exit(9)

    try:
        sys.addaudithook(hook)
        work()
        code = 0
    finally:
        os._exit(code)


def write_pieces(bundle, **texts):
    with staging.staging(bundle) as pieces:
        for name, text in texts.items():
            if not pieces.reuse(name, text):
                (pieces.folder / name).write_text(text)
                pieces.add(name, text)
        write_manifest(pieces.folder, {"built": {"fingerprint": ""}}, pieces.pieces)


@pytest.mark.parametrize("exchanges", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_kill_at_any_operation_leaves_a_whole_bundle(tmp_path, monkeypatch, exchanges):
    if not exchanges:
        monkeypatch.setattr(staging, "exchange", lambda *folders: False)
    bundle, seen = tmp_path / "bundle", []
    write_pieces(bundle, kept="same", changed="new")
    (bundle / ".DS_Store").touch()
    new = contents(bundle)
    for operation in itertools.count():
        write_pieces(bundle, kept="same", changed="old")
        old = contents(bundle)
        if not is_killed(lambda: write_pieces(bundle, kept="same", changed="new"), operation):
            break
        if not exchanges:
            staging.restore(bundle)
        seen.append([old, new].index(contents(bundle)))
        if seen[-1]:
            staging.sweep(bundle)
        else:
            write_pieces(bundle, kept="same", changed="new")
        assert (contents(bundle), list(tmp_path.iterdir())) == (new, [bundle])
    assert {*seen} == {0, 1}


@pytest.mark.parametrize("start", ["recipe", "bundle"])
def test_an_up_to_date_build_clears_what_a_killed_one_left(recipe, bundle, start):
    for ending in ("partial", "previous"):
        shutil.copytree(bundle, bundle.with_name(f".bundle.{ending}"))
    bundle.with_name(".bundle.lock").touch()
    ssdc.build(*([recipe] if start == "recipe" else []), bundle)
    assert list(bundle.parent.iterdir()) == [bundle]
