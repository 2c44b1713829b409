"""Where each placement of a bundle runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ssdc_runtime.bundle import platform_of
from ssdc_runtime.errors import BuildError


@dataclass(frozen=True, kw_only=True)
class Platform:
    """What a device needs to know of one. The compiler adds how graphs are written for it."""

    name: str
    gpu: bool = False
    engines: bool = False  # whether graphs become TensorRT engines
    portable: bool = False  # whether those are built with no GPU, and run on any that it covers


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform(name="cpu"),
        Platform(name="cuda", gpu=True),
        Platform(name="rtx", gpu=True, engines=True, portable=True),
        Platform(name="tensorrt", gpu=True, engines=True),
        Platform(name="jetpack6", gpu=True, engines=True),
    )
}

_Platform_co = TypeVar("_Platform_co", bound=Platform, covariant=True)


@dataclass(frozen=True)
class Placement(Generic[_Platform_co]):
    platform: _Platform_co
    device: int


# By name: a role, then role.1 and so on for its further devices.
Placements = Mapping[str, Placement[Platform]]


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
