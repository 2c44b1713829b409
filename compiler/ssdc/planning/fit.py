"""Whether a plan fits a device and a build host, and what would if it does not."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from ssdc.bundle.blueprint import draw_blueprint
from ssdc.bundle.program import buffer_bytes
from ssdc.bundle.staging import partial_folder
from ssdc.bundle.summary import onnx_bytes
from ssdc.errors import BuildError
from ssdc.machine import file_system, free_disk, host_memory
from ssdc.models.family import Family
from ssdc.planning.estimate import Plan, builder_peak, estimate
from ssdc.sites import bundle_sites
from ssdc.sizes import readable_size
from ssdc_runtime.backends.cuda import Gpu

_SMALLER = ("int8", "int4")
_SHORTEST_CONTEXT = 256


def device_limit(plan: Plan, gpus: Mapping[int, Gpu]) -> int | None:
    """The memory of each device: as the recipe says, or else as found here, if they are here."""
    if plan.blueprint.recipe.memory:
        return plan.blueprint.recipe.memory
    if plan.blueprint.platform.gpu:
        return min((gpu.memory for gpu in gpus.values()), default=None)
    return host_memory()


def device_problem(plan: Plan, limit: int | None) -> str | None:
    if limit is None or plan.fullest <= limit:
        return None
    changes = [f"\n  {change}" for change in _changes_that_fit(plan, limit)]
    return (
        f"the bundle needs {readable_size(plan.fullest)} on a device that has "
        f"{readable_size(limit)}. "
        + (f"Each of these would fit:{''.join(changes)}" if changes else "Choose a smaller target")
    )


def host_problems(plan: Plan, output: Path, *, engines: bool) -> Iterator[str]:
    """Why this machine cannot export the bundle, or also build its `engines`."""
    peak = max(plan.export_peak_bytes, plan.engine_peak_bytes if engines else 0)
    disk = plan.onnx_bytes + (plan.engine_bytes if engines else 0)
    cache = Path(constants.HF_HUB_CACHE)
    if file_system(cache) == file_system(output):
        disk += plan.download_bytes
    else:
        yield from _disk_problem(cache, plan.download_bytes)
    yield from _host_problems(peak, disk, output)


def export_problems(
    bundle: Path, manifest: Mapping[str, Any], gpus: Mapping[int, Gpu]
) -> Iterator[str]:
    """Why an exported bundle cannot get its engines here, or would not fit these GPUs."""
    sizes = {name: onnx_bytes(manifest, name) for name in manifest["graphs"]}
    yield from _host_problems(builder_peak(max(sizes.values())), 2 * sum(sizes.values()), bundle)
    held = [(manifest["graphs"][name], size) for name, size in sizes.items()]
    held += [(buffer, buffer_bytes(buffer)) for buffer in manifest["buffers"].values()]
    devices = {
        name: s.device if s.platform.gpu else None for name, s in bundle_sites(manifest).items()
    }
    for gpu in gpus.values():
        needed = sum(size for entry, size in held if devices[entry["placement"]] == gpu.ordinal)
        if needed > gpu.memory:
            yield (
                f"the bundle needs {readable_size(needed)}, and {gpu.name} has "
                f"{readable_size(gpu.memory)}; `ssdc build RECIPE --dry-run --memory {gpu.memory}` "
                "says what would fit"
            )


def _host_problems(peak: int, disk: int, output: Path) -> Iterator[str]:
    if (memory := host_memory()) and peak > memory:
        yield (
            f"the build needs about {readable_size(peak)} of memory, and this machine has "
            f"{readable_size(memory)}; set a smaller `engine_size` in the recipe, or add swap"
        )
    # What an earlier build left may all be reused, so only the rest is sure to be needed.
    output = output.resolve()
    left = {p.name: p for folder in (output, partial_folder(output)) for p in folder.glob("*")}
    yield from _disk_problem(output, disk - sum(path.stat().st_size for path in left.values()))


def _disk_problem(folder: Path, size: int) -> Iterator[str]:
    if size > (free := free_disk(folder)):
        yield f"{folder} needs {readable_size(size)} of disk, and has {readable_size(free)} free"


def _changes_that_fit(plan: Plan, limit: int) -> Iterator[str]:
    blueprint = plan.blueprint
    recipe, sections = blueprint.recipe, blueprint.recipe.models

    def need(**changes: Any) -> int | None:
        """What the changed recipe needs, if it fits."""
        changed = recipe.model_copy(update=changes)
        sources = {role: blueprint.models[role].source for role in changed.models}
        try:
            size = estimate(draw_blueprint(changed, blueprint.platform, sources)).fullest
        except BuildError:  # a precision that the platform or the model's sizes rule out
            return None
        return size if size <= limit else None

    for precision in _SMALLER:
        changed = {
            role: section.model_copy(update={"precision": precision})
            for role, section in sections.items()
            if section.precision != _SMALLER[-1]
        }
        if changed and (size := need(**changed)):
            yield f"precision: {precision} for the {' and '.join(changed)} ({readable_size(size)})"
            break
    context = 1 << (blueprint.context - 1).bit_length() - 1
    while context >= _SHORTEST_CONTEXT and max(m.weights for m in plan.devices.values()) < limit:
        if size := need(context=context):
            yield f"context: {context} ({readable_size(size)})"
            break
        context //= 2
    if recipe.draft and (size := need(draft=None, speculation=None)):
        yield f"no draft ({readable_size(size)})"
    layers = {
        role: part.decoder.model.dimensions.layers
        for role, part in blueprint.models.items()
        if part.platform.gpu and isinstance(part.decoder.model, Family)  # heads take one device
    }
    least = -(-sum(memory.total for memory in plan.devices.values()) // limit)
    for count in range(least, min(least + 2, *layers.values()) + 1) if layers else ():
        devices = {"devices": tuple(range(count))}
        if size := need(**{role: sections[role].model_copy(update=devices) for role in layers}):
            roles = " and ".join(layers)
            yield f"devices: {list(range(count))} for the {roles} ({readable_size(size)} on each)"
            break
