"""The end of every build, which needs only a bundle's own files: engines, check, manifest."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ssdc_runtime.backends.cuda import DeviceError, Gpu
from ssdc_runtime.bundle import MANIFEST, BundleError, read_manifest
from ssdc_runtime.check.report import cache_warning
from ssdc_runtime.engines.builders import (
    ENGINE_SUFFIX,
    Builders,
    build_engines,
    has_engines,
    open_builders,
)
from ssdc_runtime.engines.room import export_problems
from ssdc_runtime.errors import BuildError, as_build_error, listing
from ssdc_runtime.installation import require_numpy
from ssdc_runtime.machine import check_gpus, find_gpus, require_gpus
from ssdc_runtime.placements import PLATFORMS, bundle_placements
from ssdc_runtime.progress import Progress
from ssdc_runtime.store.cache import BuildCache, is_damaged
from ssdc_runtime.store.manifest import warn_if_edited, write_manifest
from ssdc_runtime.store.ownership import check_replaceable
from ssdc_runtime.store.staging import staging, sweep
from ssdc_runtime.text.round_trip import check_tokenizer
from ssdc_runtime.textfile import read_json

Trial = Callable[[dict[str, Any], dict[int, Gpu], Progress], None]


@as_build_error("", DeviceError)
def finish(
    bundle: Path, force: bool, check: bool, progress: Progress, trial: Trial = lambda *_: None
) -> Path:
    """Build the engines of an exported bundle. It needs no checkpoint.

    `trial` may stop it early, for a fault that the check would find only after every engine.
    """
    manifest, is_whole = _read_export(bundle)
    warn_if_edited(bundle)
    check_tokenizer(bundle)
    placements = bundle_placements(manifest)
    needs_gpus = any(p.platform.engines and not p.platform.portable for p in placements.values())
    with as_build_error(f"the engines of {bundle} are built on its GPU, but ", DeviceError):
        gpus = (require_gpus if needs_gpus else find_gpus)(placements)
    if check and gpus:
        require_numpy("the check that ends a build")
    builders = open_builders(placements, gpus)
    if not builders or (is_whole and not force and has_engines(manifest, builders)):
        sweep(bundle)
        progress.note(f"{bundle} is up to date")
        if check and gpus:
            trial(manifest, gpus, progress)
            _check(bundle, progress)
        return bundle

    check_replaceable(bundle)
    for role, model in manifest["models"].items():
        check_gpus(role, model["precision"], placements, gpus)
    if problems := list(export_problems(bundle, manifest, gpus)):
        raise BuildError("; ".join(problems))
    if check and gpus:
        trial(manifest, gpus, progress)
    with staging(bundle, afresh=force) as cache:
        if is_whole or "checksums" not in manifest:
            cache.trust_previous()
        for name, piece in manifest["built"]["pieces"].items():
            if not name.endswith(ENGINE_SUFFIX) and not cache.reuse(name, piece["key"]):
                files = " or ".join(piece["files"])
                raise BuildError(
                    f"{files} in {bundle} is missing, cut short or damaged; copy it again"
                )
        if force:
            cache.ignore_previous()
        complete(cache, manifest, builders, check and bool(gpus), progress)
    return bundle


def _read_export(bundle: Path) -> tuple[dict[str, Any], bool]:
    """The manifest, and whether the bundle is whole. A damaged engine is what a build mends."""
    try:
        manifest, is_whole = read_manifest(bundle, afresh=True), True
    except BundleError:
        if not is_damaged(bundle, ENGINE_SUFFIX):
            raise
        manifest, is_whole = read_json(bundle / MANIFEST), False
    resumable = {"pieces", "fingerprint"} <= manifest["built"].keys()
    if manifest["platform"] not in PLATFORMS or not resumable:
        raise BuildError(f"{bundle} was made by another version of ssdc; build it from its recipe")
    return manifest, is_whole


def complete(
    cache: BuildCache, manifest: dict[str, Any], builders: Builders, check: bool, progress: Progress
) -> None:
    """Never replace a bundle with one that the runtime refuses, or that computes wrong values."""
    if builders:
        build_engines(builders, cache, manifest, progress)
    # The cache has just read every file, and with no checksums the runtime does not read it again.
    write_manifest(cache.folder, manifest, cache.pieces, with_checksums=False)
    read_manifest(cache.folder)
    if check:
        _check(cache.folder, progress)
    write_manifest(cache.folder, manifest, cache.pieces)


def _check(folder: Path, progress: Progress) -> None:
    from ssdc_runtime.check import comparisons  # which needs numpy

    report = comparisons.check(folder, progress, afresh=False)  # its files have just been read
    failures = [c for c in report.comparisons if not c.passed]
    if lines := [f"{c.name} is off by {c.error:.3g}, over {c.margin}" for c in failures]:
        if warning := cache_warning(read_manifest(folder), report):
            lines.insert(0, warning)
        raise BuildError(
            listing(f"the bundle computes wrong values on {report.device}:", lines)
            + "\nIf a value is nan, try bf16. `--force` builds afresh, and `--no-check` keeps it."
        )
    progress.note(f"The check passed on {report.device}")
