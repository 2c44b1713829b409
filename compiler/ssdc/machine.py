"""Choosing the platform that suits this machine."""

from pathlib import Path

from ssdc.checkpoint.opening import open_model
from ssdc.checkpoint.scheme import read_scheme
from ssdc.errors import BuildError
from ssdc.placements import recipe_placements
from ssdc.platforms import PLATFORMS, Platform
from ssdc.progress import Progress
from ssdc.recipe import Recipe
from ssdc_runtime.backends.cuda import DeviceError, Driver
from ssdc_runtime.machine import import_library

_BEST_FIRST = ("tensorrt", "rtx", "jetpack6", "cuda")


def choose_platform(
    name: str, recipe: Recipe, progress: Progress, folder: Path = Path()
) -> Platform:
    """The recipe's models are relative to `folder`."""
    if name == "auto":
        name, reason = _best_platform(recipe, folder)
        progress.note(f"Platform: {name}, because {reason}")
    if name not in PLATFORMS:
        raise BuildError(f"the platform {name} is not supported; choose {' or '.join(PLATFORMS)}")
    return PLATFORMS[name]


def _best_platform(recipe: Recipe, folder: Path) -> tuple[str, str]:
    try:
        gpu = Driver().gpu(recipe.target.devices[0])
    except DeviceError as error:
        return "cpu", f"there is no usable GPU: {error}"
    obstacles = []
    schemes = {  # where the checkpoint decides whether a platform has the precision
        role: read_scheme(open_model(section.model, folder, section.revision, section.adapter))
        for role, section in recipe.models.items()
        if any(section.precision in platform.published for platform in PLATFORMS.values())
    }
    for name in _BEST_FIRST:
        try:
            placements = recipe_placements(recipe, PLATFORMS[name])
            for role, section in recipe.models.items():
                placements[role].platform.precision(section.precision, role, schemes.get(role))
            library = import_library(name, gpu)
        except (BuildError, DeviceError) as error:
            obstacles.append(f"\n  {error}")
        else:
            return name, f"this machine has {gpu.name} and {library.__name__} {library.__version__}"
    return "cpu", f"no platform can use {gpu.name}:{''.join(obstacles)}"
