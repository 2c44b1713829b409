"""Where each placement of a bundle runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ssdc.errors import BuildError
from ssdc.platforms import PLATFORMS, Platform
from ssdc.recipe import Recipe
from ssdc_runtime.bundle import platform_of


@dataclass(frozen=True)
class Site:
    platform: Platform
    device: int


Sites = Mapping[str, Site]  # by placement


def role_of(placement: str) -> str:
    return placement.partition(".")[0]


def placement_names(role: str, devices: int) -> list[str]:
    return [role, *(f"{role}.{index}" for index in range(1, devices))]


def recipe_sites(recipe: Recipe, platform: Platform) -> Sites:
    """`platform` is the target's, and the draft's unless it names its own."""
    platforms = {"target": platform, "draft": platform}
    if recipe.draft and recipe.draft.platform:
        platforms["draft"] = PLATFORMS[recipe.draft.platform]
    return {
        name: Site(platforms[role], device)
        for role, section in recipe.models.items()
        for name, device in zip(
            placement_names(role, len(section.devices)), section.devices, strict=True
        )
    }


def bundle_sites(manifest: Mapping[str, Any]) -> Sites:
    """From a manifest, or from a summary."""
    sites = {}
    for name, placement in manifest["placements"].items():
        if (platform := platform_of(manifest, name)) not in PLATFORMS:
            raise BuildError(
                f"the bundle is for the platform {platform}, which is unknown; upgrade ssdc"
            )
        sites[name] = Site(PLATFORMS[platform], placement["device"])
    return sites
