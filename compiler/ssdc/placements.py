"""Where each model of a recipe will run."""

from collections.abc import Mapping

from ssdc.platforms import PLATFORMS, Platform
from ssdc.recipe import Recipe
from ssdc_runtime import names
from ssdc_runtime.placements import Placement

Placements = Mapping[str, Placement[Platform]]


def placement_names(role: str, devices: int) -> list[str]:
    return [role, *(f"{role}.{index}" for index in range(1, devices))]


def recipe_placements(recipe: Recipe, platform: Platform) -> Placements:
    """`platform` is the target's, and the draft's unless it names its own."""
    named = {names.DRAFT: recipe.draft.platform} if recipe.draft else {}
    placements: dict[str, Placement[Platform]] = {}
    for role, section in recipe.models.items():
        own = PLATFORMS[name] if (name := named.get(role)) else platform
        devices = (Placement(own, device) for device in section.devices)
        placements.update(zip(placement_names(role, len(section.devices)), devices, strict=True))
    return placements
