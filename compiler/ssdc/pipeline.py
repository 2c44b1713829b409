"""The whole build, in order: recipe, plan, checkpoints, graphs, engines, check, bundle."""

import os
import shutil
import warnings
from pathlib import Path
from typing import Any

from ssdc.calibration.job import advice, read_request
from ssdc.checkpoint.opening import open_model
from ssdc.checkpoint.scheme import read_scheme
from ssdc.checkpoint.source import Source
from ssdc.decoder.network import DEFAULT_KIND
from ssdc.drafters import DRAFTERS, kind_of
from ssdc.engines.trial import choose_attention, describe_trials, try_exported
from ssdc.errors import BuildError, as_build_error
from ssdc.export import compiler_key, export, libraries_key
from ssdc.inputs import check_folders, check_tokenizers
from ssdc.machine import choose_platform
from ssdc.networks import read_models
from ssdc.placements import recipe_placements
from ssdc.planning.capacity import (
    device_limits,
    device_problem,
    fitted_plan,
    host_problems,
)
from ssdc.planning.estimate import device_name
from ssdc.platforms import Platform
from ssdc.progress import Progress
from ssdc.recipe import DraftSection, ModelSection, Recipe, read_recipe, read_size
from ssdc_runtime import names
from ssdc_runtime.backends.cuda import DeviceError
from ssdc_runtime.bundle import MANIFEST
from ssdc_runtime.engines.builders import (
    is_current,
    open_builders,
)
from ssdc_runtime.engines.finishing import complete, finish
from ssdc_runtime.machine import check_gpus, find_gpus
from ssdc_runtime.store.cache import key_of
from ssdc_runtime.store.ownership import check_replaceable
from ssdc_runtime.store.staging import restore, staging, sweep
from ssdc_runtime.textfile import read_json

AnyPath = str | os.PathLike[str]


def default_folder(recipe: Path) -> Path:
    return Path("artifacts", recipe.stem)


class _Job:
    """A recipe, with all that it leaves open decided."""

    def __init__(
        self,
        path: Path,
        output: AnyPath | None,
        platform: str | None,
        memory: int | str | None,
        progress: Progress,
    ) -> None:
        recipe = read_recipe(path)
        if memory is not None:
            recipe = recipe.model_copy(update={"memory": read_size(memory)})
        _warn_of_double_work(recipe, path.parent)
        self.platform = choose_platform(platform or recipe.platform, recipe, progress, path.parent)
        self.placements = recipe_placements(recipe, self.platform)
        self.gpus = find_gpus(self.placements)  # empty unless the bundle can run on GPUs here
        self.sources, sections = {}, {}
        if recipe.draft:
            _refuse_kind_as_model(recipe.draft.model, path.parent)
        for role, section in recipe.models.items():
            own = self.placements[role].platform
            self.sources[role] = open_model(
                section.model, path.parent, section.revision, section.adapter
            )
            sections[role] = _as_checkpoint_says(section, self.sources[role], own)
            precision = own.precision(
                sections[role].precision, role, read_scheme(self.sources[role])
            )
            check_gpus(role, precision, self.placements, self.gpus)
        self.recipe = recipe.changed(sections)
        self.bundle = default_folder(path) if output is None else Path(output).expanduser()
        self.calibration = read_request(recipe, path.parent, self.bundle)


@as_build_error("", DeviceError)
def build(
    recipe: AnyPath,
    output: AnyPath | None = None,
    *,
    platform: str | None = None,
    memory: int | str | None = None,
    force: bool = False,
    check: bool = True,
    reread: bool = True,
    progress: Progress | None = None,
) -> Path:
    """Compile a recipe, or finish the engines of an exported bundle. Returns the bundle's folder.

    `output` defaults to artifacts/<recipe name>, and `platform` and `memory` to the recipe's. Only
    what has changed is made again, unless `force` is set. If the bundle's GPUs are here, it must
    pass its `check`. If the build fails, the previous bundle is untouched and the next resumes.
    Without `reread`, a recipe's bundle is trusted while its files seem untouched since they passed.
    """
    path, progress = Path(recipe), progress or Progress()
    if not path.exists():
        restore(path.resolve())
    if path.is_dir():
        if output or platform or memory:
            raise BuildError(f"{path} is a folder; output, platform and memory apply to a recipe")
        return finish(path, force, check, progress, try_exported)

    job = _Job(path, output, platform, memory, progress)
    builders = open_builders(job.placements, job.gpus)
    identities = {
        r: (source.identity(), job.calibration.key(r)) for r, source in job.sources.items()
    }
    settings = job.recipe.model_dump_json(exclude={"platform", "memory"})
    fingerprint = key_of(settings, job.platform.name, identities, compiler_key(), libraries_key())
    current = not force and is_current(job.bundle, fingerprint, builders, afresh=reread)
    if current:
        sweep(job.bundle)
    if current and not memory:
        progress.note(f"{job.bundle} is up to date")
        return job.bundle

    if job.recipe.draft:
        DRAFTERS[str(job.recipe.draft.kind)].fetch(job.sources[names.DRAFT])
    networks = read_models(job.recipe, job.sources)
    found, shared = {} if memory else job.gpus, check_tokenizers(networks, job.recipe.members)
    plan = fitted_plan(job.recipe, job.platform, networks, found, shared)
    if problem := device_problem(plan, found):
        raise BuildError(problem)
    if current and read_json(job.bundle / MANIFEST)["chunk"] <= plan.spec.layout.chunk:
        progress.note(f"{job.bundle} is up to date, and fits")
        return job.bundle
    check_replaceable(job.bundle)
    if problems := list(host_problems(plan, job.bundle, engines=bool(builders))):
        raise BuildError("; ".join(problems))
    if hint := advice(plan.spec):
        progress.note(hint)
    spec = choose_attention(plan.spec, job.gpus, check, progress)
    with staging(job.bundle, afresh=force) as cache:
        if force:
            cache.ignore_previous()
            shutil.rmtree(job.calibration.folder, ignore_errors=True)
        manifest = export(spec, cache, fingerprint, job.calibration, progress)
        manifest["built"]["activation_bytes"] = sum(m.activations for m in plan.devices.values())
        manifest["built"]["trials"] = describe_trials(spec)
        complete(cache, manifest, builders, check and bool(job.gpus), progress)
    return job.bundle


@as_build_error("", DeviceError)
def plan(
    recipe: AnyPath,
    output: AnyPath | None = None,
    *,
    platform: str | None = None,
    memory: int | str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """What `build` would need, without its downloads. If `fits` is false, `problem` says why."""
    job = _Job(Path(recipe), output, platform, memory, progress or Progress())
    networks = read_models(job.recipe, job.sources)
    found = {} if memory else job.gpus  # `memory` asks about other devices than these
    sizes = fitted_plan(job.recipe, job.platform, networks, found)
    check_replaceable(job.bundle)
    check_folders(networks, job.recipe.members)
    limits, problem = device_limits(sizes, found), device_problem(sizes, found)
    engines = bool(job.gpus) or any(place.platform.portable for place in job.placements.values())
    return sizes.as_document() | {
        "limits": {device_name(device): limit for device, limit in limits.items()},
        "limit_bytes": min(limits.values(), default=None),
        "advice": advice(sizes.spec),
        "fits": problem is None,
        "problem": problem,
        "host_problems": list(host_problems(sizes, job.bundle, engines=engines)),
    }


def _warn_of_double_work(recipe: Recipe, folder: Path) -> None:
    if not recipe.draft or not recipe.ensemble or names.DRAFT in recipe.members:
        return
    draft, found = recipe.draft, (folder / recipe.draft.model).resolve()
    for section in (recipe.target, *recipe.ensemble) if draft.kind in (None, DEFAULT_KIND) else ():
        is_alike = (section.adapter, section.revision) == (draft.adapter, draft.revision)
        if is_alike and (folder / section.model).resolve() == found:
            warnings.warn(
                f"{section.model} will be computed twice; for once, list it under `ensemble` by "
                "the draft's name with only a weight, and give its settings under `draft`",
                stacklevel=1,
            )


def _refuse_kind_as_model(model: str, folder: Path) -> None:
    """`draft: mtp` would be looked for on the hub."""
    kind = DRAFTERS.get(model.lower())
    if kind and kind.may_be_in_target and not (folder / model).exists():
        raise BuildError(
            f"the draft {model} is not a folder; for the target's own head, write "
            f"`draft: {{kind: {kind.kind}}}`"
        )


def _as_checkpoint_says(section: ModelSection, source: Source, platform: Platform) -> ModelSection:
    """With a draft's kind, and a quantised checkpoint's precision where the recipe has none."""
    scheme, found = read_scheme(source), {}
    if scheme and not section.precision and platform.keeps(scheme):
        found["precision"] = scheme.precision
    if isinstance(section, DraftSection):
        found["kind"] = kind_of(source, section.kind)
    return section.model_copy(update=found)
