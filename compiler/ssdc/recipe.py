"""Recipes: the YAML files that say what to build."""

from pathlib import Path
from typing import Annotated, Literal

import pydantic
import yaml

from ssdc.errors import BuildError

Precision = Literal["fp32", "fp16", "bf16", "fp8", "int8", "int4"]
NamedPlatform = Literal["cpu", "cuda", "rtx", "tensorrt", "jetpack6"]
PlatformName = Literal["auto", NamedPlatform]
Count = Annotated[int, pydantic.Field(strict=True, ge=1)]
Device = Annotated[int, pydantic.Field(strict=True, ge=0)]
Size = Annotated[pydantic.ByteSize, pydantic.Field(ge=1)]  # bytes, or text such as 64GiB


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


class ModelSection(Section):
    model: Annotated[str, pydantic.Field(min_length=1)]  # a hub id, or a folder
    precision: Precision | None = None  # None takes the platform's default
    devices: Annotated[tuple[Device, ...], pydantic.Field(min_length=1)] = (0,)  # share its layers

    @pydantic.field_validator("devices")
    @classmethod
    def _devices_differ(cls, devices: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(devices)) < len(devices):
            raise ValueError(f"{list(devices)} names a device twice")
        return devices


class DraftSection(ModelSection):
    kind: Literal["model", "medusa", "eagle3"] = "model"
    platform: NamedPlatform | None = None  # None is the target's


class Speculation(Section):
    depth: Annotated[Count, pydantic.Field(le=32)]
    nodes: Annotated[Count, pydantic.Field(le=255)] | None = None  # None is a chain

    @pydantic.model_validator(mode="after")
    def _nodes_reach_the_depth(self) -> "Speculation":
        if self.nodes is not None and self.nodes < self.depth:
            raise ValueError(f"nodes is {self.nodes}, and must be at least depth, {self.depth}")
        return self


class Recipe(Section):
    target: ModelSection
    draft: DraftSection | None = None
    context: Annotated[Count, pydantic.Field(ge=2)] | None = None  # None: 2048 if it fits
    platform: PlatformName = "auto"
    slots: Annotated[Count, pydantic.Field(le=64)] = 1
    speculation: Speculation | None = None
    memory: Size | None = None  # of each device; None asks the device, if it is here
    engine_size: Size | None = None  # the most weights in one graph; None takes the platform's

    @property
    def models(self) -> dict[str, ModelSection]:
        return {"target": self.target} | ({"draft": self.draft} if self.draft else {})

    @pydantic.model_validator(mode="after")
    def _speculation_has_a_draft(self) -> "Recipe":
        if self.speculation and not self.draft:
            raise ValueError("`speculation` sizes the draft's tree, so it needs a `draft`")
        return self


def read_recipe(path: Path) -> Recipe:
    try:
        with path.open("rb") as file:
            document = yaml.safe_load(file)
    except OSError as error:
        raise BuildError(f"cannot read the recipe {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise BuildError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(document, dict):
        raise BuildError(f"{path} is not a recipe: it needs at least `target: {{model: ...}}`")
    try:
        return Recipe.model_validate(document)
    except pydantic.ValidationError as error:
        raise BuildError(f"{path} is not a valid recipe:{_describe(error)}") from error


def read_size(size: int | str) -> int:
    try:
        return int(pydantic.TypeAdapter(Size).validate_python(size))
    except pydantic.ValidationError as error:
        raise BuildError(f"{size!r} is not a size; write one such as 64GiB or 80GB") from error


def _describe(error: pydantic.ValidationError) -> str:
    lines = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"])) or "recipe"
        if problem["type"] == "extra_forbidden":
            message = "unknown key"
        elif problem["type"] == "missing":
            message = "this key is required"
        elif problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        else:
            message = f"{problem['msg']}, but found {problem['input']!r}"
        lines.append(f"\n  {key}: {message}")
    return "".join(lines)
