"""The choices that a training run depends on."""

import random
from typing import Annotated, Any

import pydantic

from ssdc.errors import BuildError, describe_problems

Count = Annotated[int, pydantic.Field(ge=1)]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    heads: Annotated[Count, pydantic.Field(le=32, description="Tokens to draft ahead.")] = 3
    tokens: Annotated[Count, pydantic.Field(description="Tokens of answers to gather.")] = 200_000
    epochs: Annotated[int, pydantic.Field(ge=0, description="Passes over the answers.")] = 4
    learning_rate: Annotated[float, pydantic.Field(gt=0, description="At its peak.")] = 1e-3
    max_tokens: Annotated[Count, pydantic.Field(description="The longest answer.")] = 256
    temperature: Annotated[float, pydantic.Field(ge=0, description="Of the answers.")] = 0.7
    samples: Annotated[Count, pydantic.Field(description="Answers to a prompt in a batch.")] = 2
    batch_size: Annotated[Count, pydantic.Field(description="Answers written at once.")] = 64
    seed: Annotated[int, pydantic.Field(ge=0, description="Of every random choice.")] = 0

    @property
    def repeats(self) -> int:
        """Rows of a batch that share a prompt. Greedy answers would all be the same."""
        return min(self.samples, self.batch_size) if self.temperature else 1

    @property
    def of_answers(self) -> tuple[float, ...]:
        """What the answers depend on. The rest can change without generating again."""
        return self.max_tokens, self.temperature, self.repeats, self.batch_size, self.seed

    def seed_for(self, purpose: str) -> int:
        return random.Random(f"{self.seed} {purpose}").getrandbits(63)


def read_settings(given: dict[str, Any]) -> Settings:
    try:
        settings = Settings(**given)
    except pydantic.ValidationError as error:
        raise BuildError(describe_problems(error)) from error
    if settings.max_tokens <= settings.heads:
        raise BuildError(
            f"max_tokens is {settings.max_tokens}, and must be more than heads, {settings.heads}"
        )
    return settings
