"""Whether a plan fits a device and a build host, and what would if it does not."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from ssdc.bundle.specification import LEAST_CHUNK, specify
from ssdc.calibration.job import folder_of, torch_problem
from ssdc.errors import BuildError
from ssdc.lowering.caches import INT8
from ssdc.networks import Networks
from ssdc.planning.estimate import HOST, Plan, estimate
from ssdc.platforms import Platform
from ssdc.recipe import ModelSection, Recipe
from ssdc_runtime import names
from ssdc_runtime.backends.cuda import Gpu
from ssdc_runtime.engines.room import disk_problem, room_problems
from ssdc_runtime.machine import file_system, host_memory
from ssdc_runtime.sizes import readable_size

_SMALLER = ("int8", "int4")
_SHORTEST_CONTEXT = 256
# The capabilities of Jetsons and DGX Spark, which have no other GPU.
_SOLE_GPUS = (72, 87, 101, 110, 121)


def fitted_plan(
    recipe: Recipe,
    platform: Platform,
    networks: Networks,
    gpus: Mapping[int, Gpu],
    shared_tokens: int | None = None,
) -> Plan:
    """Wide prompt chunks are only faster, so they give way when memory is short."""
    plan = estimate(specify(recipe, platform, networks, shared_tokens))
    if plan.spec.layout.chunk > LEAST_CHUNK and _shortage(plan, gpus):
        return estimate(specify(recipe, platform, networks, shared_tokens, LEAST_CHUNK))
    return plan


def device_limits(plan: Plan, gpus: Mapping[int, Gpu]) -> dict[int, int]:
    """The memory of each device where that is known: the recipe's, unless less is found here."""
    stated = plan.spec.recipe.memory
    smallest = min((gpu.memory for gpu in gpus.values()), default=None)

    def limit(device: int) -> int | None:
        if not plan.spec.layout.platform.gpu and len(plan.devices) == 1:
            return stated or host_memory()
        if device == HOST:  # without the GPUs, this is not the machine that will run it
            return host_memory() if gpus else None
        found = gpus[device].memory if device in gpus else smallest  # for one that advice adds
        return min(filter(None, (stated, found)), default=None)

    return {device: size for device in plan.devices if (size := limit(device))}


def device_problem(plan: Plan, gpus: Mapping[int, Gpu]) -> str | None:
    if not (shortage := _shortage(plan, gpus)):
        return None
    size, limit = map(readable_size, shortage)
    changes = [f"\n  {change}" for change in _changes_that_fit(plan, gpus)]
    return f"the bundle needs {size} on a device that has {limit}. " + (
        f"Each of these would fit:{''.join(changes)}" if changes else "Choose a smaller target"
    )


def _shortage(plan: Plan, gpus: Mapping[int, Gpu]) -> tuple[int, int] | None:
    """What the device that is shortest of memory needs, and what it has."""
    pairs = [(plan.devices[n].total, limit) for n, limit in device_limits(plan, gpus).items()]
    short = [(size, limit) for size, limit in pairs if size > limit]
    return max(short, key=lambda pair: pair[0] - pair[1], default=None)


def host_problems(plan: Plan, output: Path, *, engines: bool) -> Iterator[str]:
    """Why this machine cannot export the bundle, or also build its `engines`."""
    peak = max(plan.export_peak_bytes, plan.engine_peak_bytes if engines else 0)
    disk = plan.onnx_bytes + (plan.engine_bytes if engines else 0)
    if not folder_of(output).exists():  # else it holds some of that already
        disk += sum(needs.disk_bytes for needs in plan.calibrations.values())
    if problem := torch_problem(plan.spec.recipe):
        yield problem
    cache = Path(constants.HF_HUB_CACHE)
    if file_system(cache) == file_system(output):
        disk += plan.download_bytes
    else:
        yield from disk_problem(cache, plan.download_bytes)
    yield from room_problems(peak, disk, output)


def _changes_that_fit(plan: Plan, gpus: Mapping[int, Gpu]) -> Iterator[str]:
    spec, recipe = plan.spec, plan.spec.recipe

    def need(**changes: Any) -> int | None:
        """What the changed recipe needs of its fullest device, if it fits."""
        changed = recipe.changed(changes)
        networks = spec.networks._replace(drafter=spec.drafter if changed.draft else None)
        try:
            other = fitted_plan(changed, spec.layout.platform, networks, gpus)
        except BuildError:  # a precision that the platform or the model's sizes rule out
            return None
        sizes = [other.devices[device].total for device in device_limits(other, gpus)]
        return None if _shortage(other, gpus) else max(sizes, default=None)

    alone = [*_single_changes(plan, gpus, need)]
    yield from alone or _changes_together(plan, need)


def _changes_together(plan: Plan, need: Callable[..., int | None]) -> Iterator[str]:
    """The first run of these steps that fits, for a plan that no one change saves."""
    recipe, context = plan.spec.recipe, plan.spec.layout.context
    least = {"precision": _SMALLER[-1]}
    steps: list[tuple[str, str, dict[str, Any]]] = []
    if any(section.precision != _SMALLER[-1] for section in recipe.models.values()):
        rounded = {role: part.model_copy(update=least) for role, part in recipe.models.items()}
        steps.append(("precision", f"precision: {_SMALLER[-1]}", rounded))
        caches = _with_int8_caches(plan, rounded)
        if caches and (size := need(**rounded | caches)):  # which gives up no feature
            yield f"precision: {_SMALLER[-1]} and cache: {INT8} ({readable_size(size)})"
    if recipe.slots > 1:
        steps.append(("slots", "slots: 1", {"slots": 1}))
    if recipe.draft and names.DRAFT not in recipe.members:
        steps.append(("draft", "no draft", {"draft": None, "speculation": None}))
    for shorter in (2048, _SHORTEST_CONTEXT):
        if shorter < context:
            steps.append(("context", f"context: {shorter}", {"context": shorter}))
    words: dict[str, str] = {}
    changes: dict[str, Any] = {}
    for key, text, change in steps:
        words[key] = text
        changes |= change
        if size := need(**changes):
            yield f"{' and '.join(words.values())} ({readable_size(size)})"
            return


def _with_int8_caches(plan: Plan, sections: Mapping[str, ModelSection]) -> dict[str, ModelSection]:
    """Those of the sections that this would change."""
    return {
        role: sections[role].model_copy(update={"cache": INT8})
        for role, (model, layout) in plan.spec.models.items()
        if model.has_caches and not layout.cache
    }


def _single_changes(
    plan: Plan, gpus: Mapping[int, Gpu], need: Callable[..., int | None]
) -> Iterator[str]:
    spec, limits = plan.spec, device_limits(plan, gpus)
    recipe, sections = spec.recipe, spec.recipe.models
    for precision in _SMALLER:
        changed = {
            role: section.model_copy(update={"precision": precision})
            for role, section in sections.items()
            if section.precision != _SMALLER[-1]
        }
        if changed and (size := need(**changed)):
            yield f"precision: {precision} for the {' and '.join(changed)} ({readable_size(size)})"
            break
    caches = _with_int8_caches(plan, sections)
    if caches and (size := need(**caches)):
        yield f"cache: {INT8} for the {' and '.join(caches)} ({readable_size(size)})"
    context = 1 << (spec.layout.context - 1).bit_length() - 1
    weights_fit = all(plan.devices[device].weights < limit for device, limit in limits.items())
    while context >= _SHORTEST_CONTEXT and weights_fit:
        if size := need(context=context):
            yield f"context: {context} ({readable_size(size)})"
            break
        context //= 2
    if recipe.slots > 1 and (size := need(slots=1)):
        yield f"slots: 1 ({readable_size(size)})"
    is_optional = recipe.draft and names.DRAFT not in recipe.members
    if is_optional and (size := need(draft=None, speculation=None)):
        yield f"no draft ({readable_size(size)})"
    is_jetson = any(place.platform.name == "jetpack6" for place in spec.placements.values())
    if is_jetson or any(gpu.capability in _SOLE_GPUS for gpu in gpus.values()):
        return
    if spec.drafter and spec.drafter.reads_caches:  # which must then be on its one device
        return
    layers = {
        role: model.dimensions.layers
        for role, (model, layout) in spec.models.items()
        if layout.platform.gpu and model.is_divisible
    }
    if not layers or not (cards := limits.keys() - {HOST}):
        return
    least = -(-sum(plan.devices[n].total for n in cards) // max(limits[n] for n in cards))
    for count in range(least, min(least + 2, *layers.values()) + 1):
        devices = {"devices": tuple(range(count))}
        if size := need(**{role: sections[role].model_copy(update=devices) for role in layers}):
            roles = " and ".join(layers)
            yield f"devices: {list(range(count))} for the {roles} ({readable_size(size)} on each)"
            break
