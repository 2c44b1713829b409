"""The whole build, in order: recipe, plan, checkpoints, graphs, engines, check, bundle."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssdc.bundle.blueprint import draw_blueprint
from ssdc.bundle.export import compiler_key, export
from ssdc.bundle.manifest import write_manifest
from ssdc.bundle.staging import check_replaceable, restore, staging
from ssdc.bundle.workshop import Workshop, key_of
from ssdc.check import comparisons
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import Source, open_source
from ssdc.checkpoint.vocabulary import count_shared_tokens, read_vocabulary
from ssdc.engines.assembly import Builders, build_engines, engines_are_current, open_builders
from ssdc.errors import BuildError
from ssdc.heads import kind_of
from ssdc.machine import choose_platform, find_gpus, require_gpus
from ssdc.planning.estimate import device_name, estimate
from ssdc.planning.fit import device_limits, device_problem, export_problems, host_problems
from ssdc.platforms import PLATFORMS, Platform
from ssdc.progress import Progress
from ssdc.recipe import DraftSection, Recipe, read_recipe, read_size
from ssdc.sites import Sites, bundle_sites, recipe_sites, role_of
from ssdc_runtime.backends.cuda import DeviceError, Gpu
from ssdc_runtime.backends.placements import check_precision
from ssdc_runtime.bundle import MANIFEST, BundleError, read_manifest

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class _Order:
    """A recipe, with all that it leaves open decided."""

    recipe: Recipe
    platform: Platform
    sources: Mapping[str, Source]
    sites: Sites
    gpus: Mapping[int, Gpu]  # empty unless the bundle can run on GPUs here
    bundle: Path


@contextmanager
def _device_errors_as_ours() -> Iterator[None]:
    try:
        yield
    except DeviceError as error:
        raise BuildError(str(error)) from error


@_device_errors_as_ours()
def build(
    recipe: AnyPath,
    output: AnyPath | None = None,
    *,
    platform: str | None = None,
    memory: int | str | None = None,
    force: bool = False,
    check: bool = True,
    progress: Progress | None = None,
) -> Path:
    """Compile a recipe, or finish the engines of an exported bundle. Returns the bundle's folder.

    `output` defaults to artifacts/<recipe name>, and `platform` and `memory` to the recipe's. Only
    what has changed is made again, unless `force` is set. If the bundle's GPUs are here, it must
    pass its `check`. If the build fails, the previous bundle is untouched and the next resumes.
    """
    path, progress = Path(recipe), progress or Progress()
    if not path.exists():
        restore(path.resolve())
    if path.is_dir():
        if output or platform or memory:
            raise BuildError(f"{path} is a folder; output, platform and memory apply to a recipe")
        return _finish(path, force, check, progress)

    order = _read_order(path, output, platform, memory, progress)
    builders = open_builders(order.sites, order.gpus)
    identities = {role: source.identity() for role, source in order.sources.items()}
    settings = order.recipe.model_dump_json(exclude={"platform", "memory"})
    fingerprint = key_of(settings, order.platform.name, identities, compiler_key())
    current = not force and _is_current(order.bundle, fingerprint, builders)
    if current and not memory:
        progress.note(f"{order.bundle} is up to date")
        return order.bundle

    blueprint = draw_blueprint(order.recipe, order.platform, order.sources, _shared_tokens(order))
    plan = estimate(blueprint)
    if problem := device_problem(plan, {} if memory else order.gpus):
        raise BuildError(problem)
    if current:
        progress.note(f"{order.bundle} is up to date, and fits")
        return order.bundle
    check_replaceable(order.bundle)
    if problems := list(host_problems(plan, order.bundle, engines=bool(builders))):
        raise BuildError("; ".join(problems))
    with _workshop(order.bundle, force) as workshop:
        if force:
            workshop.ignore_previous()
        manifest = export(blueprint, workshop, fingerprint, progress)
        manifest["built"]["activation_bytes"] = plan.activation_bytes
        _complete(workshop, manifest, builders, check and bool(order.gpus), progress)
    return order.bundle


@_device_errors_as_ours()
def plan(
    recipe: AnyPath,
    output: AnyPath | None = None,
    *,
    platform: str | None = None,
    memory: int | str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """What `build` would need, from the configs alone. If `fits` is false, `problem` says why."""
    order = _read_order(Path(recipe), output, platform, memory, progress or Progress())
    sizes = estimate(draw_blueprint(order.recipe, order.platform, order.sources))
    found = {} if memory else order.gpus  # `memory` asks about other devices than these
    limits, problem = device_limits(sizes, found), device_problem(sizes, found)
    engines = bool(order.gpus) or any(site.platform.name == "rtx" for site in order.sites.values())
    return sizes.as_document() | {
        "limits": {device_name(device): limit for device, limit in limits.items()},
        "limit_bytes": min(limits.values(), default=None),
        "fits": problem is None,
        "problem": problem,
        "host_problems": list(host_problems(sizes, order.bundle, engines=engines)),
    }


def _read_order(
    path: Path,
    output: AnyPath | None,
    platform: str | None,
    memory: int | str | None,
    progress: Progress,
) -> _Order:
    recipe = read_recipe(path)
    if memory is not None:
        recipe = recipe.model_copy(update={"memory": read_size(memory)})
    chosen = choose_platform(platform or recipe.platform, recipe, progress)
    sites = recipe_sites(recipe, chosen)
    gpus = find_gpus(sites)
    sources = {
        role: open_source(section.model, path.parent, section.revision)
        for role, section in recipe.models.items()
    }
    recipe = _as_checkpoints_say(recipe, sources, sites)
    precisions = {
        role: sites[role].platform.precision(section.precision, role)
        for role, section in recipe.models.items()
    }
    _check_precisions(precisions, sites, gpus)
    bundle = Path("artifacts", path.stem) if output is None else Path(output).expanduser()
    return _Order(recipe, chosen, sources, sites, gpus, bundle)


def _as_checkpoints_say(recipe: Recipe, sources: Mapping[str, Source], sites: Sites) -> Recipe:
    """With the draft's kind, and a quantised checkpoint's precision where the recipe has none."""
    sections = {}
    for role, section in recipe.models.items():
        found = {}
        scheme = read_scheme(sources[role])
        if scheme and not section.precision and scheme.precision in sites[role].platform.formats:
            found["precision"] = scheme.precision
        if isinstance(section, DraftSection):
            found["kind"] = kind_of(sources[role], section.kind)
        sections[role] = section.model_copy(update=found)
    return recipe.model_copy(update=sections)


def _check_precisions(precisions: Mapping[str, str], sites: Sites, gpus: Mapping[int, Gpu]) -> None:
    for name, site in sites.items():
        if site.platform.gpu and gpus:
            check_precision(precisions[role_of(name)], gpus[site.device])


def _shared_tokens(order: _Order) -> int | None:
    draft = order.recipe.draft
    if draft and draft.kind == "model":  # heads have no tokenizer
        return count_shared_tokens(order.sources["target"], order.sources["draft"])
    read_vocabulary(order.sources["target"])
    return None


def _finish(bundle: Path, force: bool, check: bool, progress: Progress) -> Path:
    """Build the engines of an exported bundle. It needs no checkpoint."""
    manifest = _read_export(bundle)
    sites = bundle_sites(manifest)
    try:
        needs_gpus = any(s.platform.engines and s.platform.name != "rtx" for s in sites.values())
        gpus = (require_gpus if needs_gpus else find_gpus)(sites)
    except DeviceError as error:
        raise BuildError(f"the engines of {bundle} are built on its GPU, but {error}") from error
    builders = open_builders(sites, gpus)
    if not builders or (
        not force and _is_current(bundle, manifest["built"]["fingerprint"], builders)
    ):
        progress.note(f"{bundle} is up to date")
        if check and gpus:
            _check(bundle, progress)
        return bundle

    check_replaceable(bundle)
    _check_precisions({role: m["precision"] for role, m in manifest["models"].items()}, sites, gpus)
    if problems := list(export_problems(bundle, manifest, gpus)):
        raise BuildError("; ".join(problems))
    with _workshop(bundle, force) as workshop:
        for name, piece in manifest["built"]["pieces"].items():
            if not name.endswith(".plan") and not workshop.reuse(name, piece["key"]):
                files = " or ".join(piece["files"])
                raise BuildError(f"{files} in {bundle} is missing or cut short; copy it again")
        if force:
            workshop.ignore_previous()
        _complete(workshop, manifest, builders, check and bool(gpus), progress)
    return bundle


def _read_export(bundle: Path) -> dict[str, Any]:
    """The manifest, even if an engine is damaged, since that is what a build mends."""
    try:
        manifest = read_manifest(bundle)
    except BundleError as error:
        if ".plan " not in str(error):
            raise
        manifest = json.loads((bundle / MANIFEST).read_bytes())
    if manifest["platform"] not in PLATFORMS or not {"pieces", "fingerprint"} <= {
        *manifest["built"]
    }:
        raise BuildError(f"{bundle} was made by another version of ssdc; build it from its recipe")
    return manifest


def _complete(
    workshop: Workshop,
    manifest: dict[str, Any],
    builders: Builders,
    check: bool,
    progress: Progress,
) -> None:
    """Never replace a bundle with one that the runtime refuses, or that computes wrong values."""
    if builders:
        build_engines(builders, workshop, manifest, progress)
    write_manifest(workshop.folder, manifest, workshop.pieces)
    read_manifest(workshop.folder)
    if check:
        _check(workshop.folder, progress)


def _check(folder: Path, progress: Progress) -> None:
    report = comparisons.check(folder, progress)
    if failures := [c for c in report.comparisons if not c.passed]:
        raise BuildError(
            f"the bundle computes wrong values on {report.device}:"
            + "".join(
                f"\n  {c.name} is off by {c.error:.3g}, over {c.margin}" for c in failures[:8]
            )
            + "\nIf a value is nan, try bf16. `--force` builds afresh, and `--no-check` keeps it."
        )
    progress.note(f"The check passed on {report.device}")


@contextmanager
def _workshop(bundle: Path, afresh: bool) -> Iterator[Workshop]:
    try:
        with staging(bundle.resolve(), afresh=afresh) as workshop:
            yield workshop
    except OSError as error:
        raise BuildError(f"could not build {bundle}: {error}") from error


def _is_current(bundle: Path, fingerprint: str, builders: Builders) -> bool:
    try:
        manifest = read_manifest(bundle)
    except BundleError:
        return False
    same_export = manifest["built"].get("fingerprint") == fingerprint
    return same_export and engines_are_current(manifest, builders)
