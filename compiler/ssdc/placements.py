"""Where each placement of a bundle runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ssdc.errors import BuildError
from ssdc.platforms import PLATFORMS, Platform
from ssdc.recipe import Recipe
from ssdc_runtime import names
from ssdc_runtime.bundle import platform_of


@dataclass(frozen=True)
class Placement:
    platform: Platform
    device: int


# By name: a role, then role.1 and so on for its further devices.
Placements = Mapping[str, Placement]


def placement_names(role: str, devices: int) -> list[str]:
    return [role, *(f"{role}.{index}" for index in range(1, devices))]


def recipe_placements(recipe: Recipe, platform: Platform) -> Placements:
    """`platform` is the target's, and the draft's unless it names its own."""
    named = {names.DRAFT: recipe.draft.platform} if recipe.draft else {}
    placements: dict[str, Placement] = {}
    for role, section in recipe.models.items():
        own = PLATFORMS[name] if (name := named.get(role)) else platform
        devices = (Placement(own, device) for device in section.devices)
        placements.update(zip(placement_names(role, len(section.devices)), devices, strict=True))
    return placements


def bundle_placements(manifest: Mapping[str, Any]) -> Placements:
    """From a manifest, or from a summary."""
    placements = {}
    for name, placement in manifest["placements"].items():
        if (platform := platform_of(manifest, name)) not in PLATFORMS:
            raise BuildError(
                f"the bundle is for the platform {platform}, which is unknown; upgrade ssdc"
            )
        placements[name] = Placement(PLATFORMS[platform], placement["device"])
    return placements
