"""The keys of a recipe. Their descriptions also reach editors, through the JSON Schema."""

import math
from collections.abc import Mapping
from posixpath import normpath
from typing import Annotated, Any

import pydantic

from ssdc.decoder.network import DEFAULT_KIND
from ssdc.drafters import DRAFTERS
from ssdc.recipe import values
from ssdc.recipe.values import whole
from ssdc_runtime import names

_MOST_MEMBERS = 7  # besides the target


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class ModelSection(Section):
    model: values.Text
    """A hub id, or a folder or GGUF file relative to the recipe."""
    revision: values.Text | None = None
    """A branch, tag or commit of a hub model."""
    adapter: values.Text | None = None
    """A PEFT LoRA to merge into the model: a hub id, or a folder relative to the recipe."""
    precision: values.Precision | None = None
    """By default that of a quantised checkpoint, else fp32 on a CPU and fp16 on a GPU."""
    calibration: values.Calibration | None = None
    """The text that int4 is rounded for: none, auto (the model's own answers), or a text file."""
    cache: values.Cache | None = None
    """int8 halves a 16-bit KV cache. By default it has the type of the activations."""
    devices: values.Devices = (0,)
    """The GPUs that share the model's layers, in order."""

    @property
    def is_calibrated(self) -> bool:
        return self.calibration not in (None, "none")

    @pydantic.field_validator("devices")
    @classmethod
    def _devices_differ(cls, devices: tuple[int, ...]) -> tuple[int, ...]:
        if not devices:
            raise ValueError("it names no device")
        if len(set(devices)) < len(devices):
            raise ValueError(f"{list(devices)} names a device twice")
        return devices


def _may_lack_model(schema: dict[str, Any]) -> None:
    kinds = [kind for kind, drafter in DRAFTERS.items() if drafter.may_be_in_target]
    by_kind = {"required": ["kind"], "properties": {"kind": {"enum": kinds}}}
    schema["anyOf"] = [{"required": schema.pop("required")}, by_kind]


class DraftSection(ModelSection):
    model_config = pydantic.ConfigDict(json_schema_extra=_may_lack_model)

    kind: values.Kind | None = None
    """A whole model, or heads that read the target's features. By default it is detected.

    With mtp, the model, its revision and its precision are by default the target's.
    """
    platform: values.OnePlatform | None = None
    """Builds the draft for another platform than the target's."""
    vocabulary: values.Vocabulary | None = None
    """translate lets a model with another tokenizer draft. By default it is shared."""


class Member(ModelSection):
    weight: values.Weight
    """Its share of the mixture. The target has what the members leave."""

    def is_same_as(self, draft: DraftSection) -> bool:
        """Whether it names the draft's model, and no setting that the draft lacks."""
        stated = self.model_dump(exclude={"model", "weight"}, exclude_unset=True, exclude_none=True)
        is_alike = all(value == getattr(draft, key) for key, value in stated.items())
        own, drafts = ((normpath(s.model), s.adapter, s.revision) for s in (self, draft))
        return is_alike and own == drafts and draft.kind in (None, DEFAULT_KIND)


class Speculation(Section):
    depth: Annotated[int, whole(1, 32)]
    """Drafted tokens along the tree's longest path."""
    nodes: Annotated[int, whole(1, 255)] | None = None
    """Drafted tokens in a round. Without it, the tree is a chain."""

    @pydantic.model_validator(mode="after")
    def _nodes_reach_the_depth(self) -> "Speculation":
        if self.nodes is not None and self.nodes < self.depth:
            raise ValueError(f"nodes is {self.nodes}, and must be at least depth, {self.depth}")
        return self


def _or_its_model(section: type[Section]) -> pydantic.BeforeValidator:
    """`target: some/model` is short for `target: {model: some/model}`."""
    return pydantic.BeforeValidator(
        lambda value: {"model": value} if isinstance(value, str) else value,
        json_schema_input_type=section | str,
    )


class Recipe(Section):
    """What ssdc builds."""

    target: Annotated[ModelSection, _or_its_model(ModelSection)]
    """The model whose output you get."""
    draft: Annotated[DraftSection, _or_its_model(DraftSection)] | None = None
    """A model that is smaller, or heads. With none, prompt lookup speculates."""
    ensemble: Annotated[tuple[Member, ...], pydantic.Field(max_length=_MOST_MEMBERS)] | None = None
    """Further targets. The output then follows the weighted mixture of all their probabilities."""
    context: values.Context | None = None
    """Tokens of prompt and output together, such as 4096 or 8k. By default 2048."""
    platform: values.AnyPlatform = "auto"
    """What the bundle runs on. auto chooses for the machine that builds it."""
    slots: Annotated[int, whole(1, 64)] = 1
    """Sequences that are decoded together."""
    speculation: Speculation | None = None
    """A fixed tree. Without it, the runtime adapts the tree in every round."""
    attention: values.Attention = "auto"
    """A GPU's form of attention. auto tries each if the GPU is here, or takes the safe one."""
    experts: values.Experts = "auto"
    """Which of a mixture's experts a narrow pass reads on a GPU: those chosen, or all."""
    memory: values.Size | None = None
    """What each device has for the bundle, such as 80GB. By default the device is asked."""
    engine_size: values.Size | None = None
    """The most weights in one graph, which bounds the memory that a build takes."""
    stop_at_tokenizer_eos: bool = True
    """Whether the tokenizer's eos_token ends an answer, as the config's end tokens do."""
    # The place in `ensemble` of the draft, from 1. A copy with other settings keeps it.
    _drafting: int | None = None

    @property
    def models(self) -> dict[str, ModelSection]:
        """By role. A member that is the draft has that role alone."""
        further = {role: member for role, member in self.members.items() if role != names.DRAFT}
        draft = {names.DRAFT: self.draft} if self.draft else {}
        return {names.TARGET: self.target, **draft, **further}

    @property
    def members(self) -> dict[str, Member]:
        """Of the ensemble, by role."""
        return {
            names.DRAFT if number == self._drafting else names.MEMBER.format(number): member
            for number, member in enumerate(self.ensemble or (), start=1)
        }

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with other values for some keys, or other sections for some roles."""
        members, keys = self.members, dict(changes)
        for role, member in members.items():
            if role != names.DRAFT:
                members[role] = keys.pop(role, member)
        return self.model_copy(
            update=keys | ({"ensemble": (*members.values(),)} if members else {})
        )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _find_draft_in_target(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(draft := data.get("draft"), dict):
            return data
        target, kind = data.get("target"), DRAFTERS.get(str(draft.get("kind")).strip().lower())
        if "model" in draft or not kind or not kind.may_be_in_target:
            return data
        own = target if isinstance(target, dict) else {"model": target}
        shared = {key: own[key] for key in ("model", "revision", "precision") if key in own}
        return data | {"draft": shared | draft}

    @pydantic.model_validator(mode="after")
    def _speculation_has_a_draft(self) -> "Recipe":
        if self.speculation and not self.draft:
            raise ValueError("`speculation` sizes the draft's tree, so it needs a `draft`")
        return self

    @pydantic.model_validator(mode="after")
    def _find_draft_in_ensemble(self) -> "Recipe":
        places = enumerate(self.ensemble or (), start=1)
        same = (number for number, member in places if self.draft and member.is_same_as(self.draft))
        self._drafting = next(same, None)
        return self

    @pydantic.field_validator("ensemble")
    @classmethod
    def _target_has_weight(cls, members: tuple[Member, ...] | None) -> tuple[Member, ...] | None:
        if (total := math.fsum(member.weight for member in members or ())) > 1 - 1e-9:
            raise ValueError(
                f"the weights add up to {total:g}, and must leave the target a share of 1; list "
                "only the further members"
            )
        return members


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Recipe.model_json_schema()
