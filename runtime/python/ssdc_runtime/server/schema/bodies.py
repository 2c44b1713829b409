"""The bodies of chats and completions. The generator checks the ranges of its options."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, cast

import pydantic
from pydantic import Field, field_validator, model_validator

from ssdc_runtime.errors import shown
from ssdc_runtime.options import Options
from ssdc_runtime.server.schema.allowed import narrowed
from ssdc_runtime.server.schema.constraints import Constrained
from ssdc_runtime.server.schema.gbnf import as_lark
from ssdc_runtime.server.schema.messages import Messages
from ssdc_runtime.server.schema.parsing import FAIL_FAST, Neutral, Object, Request, refusal
from ssdc_runtime.text.tokenizer import Prompt

_MOST_STOPS = 64
_MOST_CHOICES = 128  # of a request, over all its prompts
_ONLY_FOR_CHATS = (
    *("template_kwargs", "continue_final_message", "split_reasoning"),
    *("tools", "tool_choice", "parallel_tool_calls"),
)

Count = Annotated[int, Field(ge=1)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Alternatives = Annotated[int, Field(ge=0, le=20)]
_Choices = Annotated[int, Field(ge=1, le=_MOST_CHOICES)]


def with_given(options: Options, **given: object) -> Options:
    return cast(Options, {**options, **{k: v for k, v in given.items() if v is not None}})


def without_chat(options: Options) -> Options:
    """A server's defaults, for a prompt that is not a chat."""
    return cast(Options, {k: v for k, v in options.items() if k not in _ONLY_FOR_CHATS})


class _StreamOptions(Object):
    IGNORED = ("include_obfuscation",)

    include_usage: bool = False


class Body(Constrained):
    """What every route that generates takes. A field that has an option's name sets it."""

    IGNORED: ClassVar[tuple[str, ...]] = (
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    )
    NEUTRAL: ClassVar[Neutral] = {
        "best_of": (1,),
        "function_call": ("none", "auto"),
        "functions": ([],),
        "include_stop_str_in_output": (False,),
        "logit_bias": ({},),
        "modalities": (["text"],),
        "skip_special_tokens": (True,),
        "stream_reasoning": (True,),
        "suffix": ("",),
        "tools": ([],),
        "verbosity": ("medium",),
    }

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: Annotated[list[str], Field(max_length=_MOST_STOPS, fail_fast=True)] | None = None
    logit_bias: pydantic.SkipValidation[dict[int, float]] | None = None
    # These are not OpenAI's.
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    min_tokens: int | None = None
    ignore_eos: bool | None = None
    stop_token_ids: Annotated[list[int], FAIL_FAST] | None = None
    cache_salt: str | None = None
    deterministic: bool | None = None
    mode: str | None = None
    verify: str | None = None
    depth: int | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _by_id(cls, biases: object) -> object:
        if not isinstance(biases, dict):
            raise ValueError("it must be an object that maps token ids to numbers")
        for key in biases:
            if not re.fullmatch("[0-9]{1,10}", key):
                raise ValueError(f"its key {shown(key)} is not a token id")
        return {int(key): bias for key, bias in biases.items()}

    def prompts(self) -> Sequence[Prompt]:
        raise NotImplementedError

    def options(self, defaults: Options) -> Options:
        given = {name: self.__dict__.get(name) for name in Options.__annotations__}
        given["logprobs"] = None  # each route has its own way to ask
        if self._constraint:
            _, option, value = self._constraint
            defaults = defaults | {"json_schema": None, "regex": None, "grammar": None}
            given[option] = as_lark(str(value)) if option == "grammar" else value
        return with_given(defaults | {"logprobs": None, "prompt_logprobs": None}, **given)


class Templated(Request):
    """What goes into a chat template, besides the messages."""

    tools: Annotated[list[Any], FAIL_FAST] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: Effort | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    @model_validator(mode="after")
    def _ends_one_way(self) -> "Templated":
        if self.add_generation_prompt == bool(self.continue_final_message):
            reason = "it must be false with `continue_final_message`, and true without it"
            raise refusal("add_generation_prompt", reason)
        return self

    def template_kwargs(self, defaults: Options) -> dict[str, Any] | None:
        values = dict(defaults.get("template_kwargs") or {})
        if effort := self._effort():
            values["enable_thinking"] = effort != "none"
            values |= {} if effort == "none" else {"reasoning_effort": effort}
        return values | (self.chat_template_kwargs or {}) or None

    def _effort(self) -> Effort | None:
        return self.reasoning_effort


class Talk(Body, Templated):
    """What chats and responses share."""

    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    separate_reasoning: bool | None = None

    def needs_grammar(self) -> bool:
        return bool(self.tools) or super().needs_grammar()

    def fields(self) -> dict[str, str]:
        names = {"template_kwargs": "chat_template_kwargs", "split_reasoning": "separate_reasoning"}
        return super().fields() | names

    def options(self, defaults: Options) -> Options:
        options = super().options(defaults)
        if not options.get("tools"):
            options["parallel_tool_calls"] = None
            if options.get("tool_choice") in ("none", "auto"):
                options["tool_choice"] = None
        return with_given(
            options,
            template_kwargs=self.template_kwargs(defaults),
            split_reasoning=self.separate_reasoning,
        )


class ChatBody(Talk):
    NEUTRAL: ClassVar[Neutral] = {**Body.NEUTRAL, "echo": (False,)}

    messages: Messages
    n: _Choices = 1
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, others: pydantic.ValidationInfo) -> int:
        if count and not others.data.get("logprobs"):
            raise ValueError("it needs `logprobs` to be true")
        return count

    def fields(self) -> dict[str, str]:
        return super().fields() | {"prompt": "messages"}

    def prompts(self) -> Sequence[Prompt]:
        return [[message.for_template() for message in self.messages]]

    def options(self, defaults: Options) -> Options:
        return with_given(
            narrowed(super().options(defaults)),
            max_tokens=self.max_completion_tokens,
            logprobs=self.top_logprobs if self.logprobs else None,
        )


class CompletionBody(Body):
    IGNORED = (*Body.IGNORED, "parallel_tool_calls")
    NEUTRAL: ClassVar[Neutral] = {**Body.NEUTRAL, "tool_choice": ("none", "auto")}

    prompt: pydantic.SkipValidation[list[str | list[int]]]  # `_as_several` checks it, uncopied
    n: _Choices = 1
    echo: bool = False
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    max_completion_tokens: Count | None = None
    logprobs: _Alternatives | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_several(cls, given: object) -> object:
        is_several = isinstance(given, list) and given and isinstance(given[0], str | list)
        prompts = cast(list[object], given) if is_several else [given]
        if len(prompts) > _MOST_CHOICES:
            raise ValueError(f"it has {len(prompts)} prompts, and may have {_MOST_CHOICES}")
        for prompt in prompts:
            is_ids = isinstance(prompt, list) and set(map(type, prompt)) <= {int}
            if not is_ids and not isinstance(prompt, str):
                raise ValueError("it must be text or a list of token ids, or a list of those")
        return prompts

    @model_validator(mode="after")
    def _asks_for_something_within_the_limit(self) -> "CompletionBody":
        if (count := self.n * len(self.prompt)) > _MOST_CHOICES:
            reason = f"times the prompts it makes {count} choices, of at most {_MOST_CHOICES}"
            raise refusal("n", reason)
        if self.only_echoes and not self.echo:
            raise refusal("max_tokens", "it may be 0 only with `echo`")
        return self

    @property
    def only_echoes(self) -> bool:
        return self.max_tokens == 0 and not self.max_completion_tokens

    def fields(self) -> dict[str, str]:
        return super().fields() | {"prompt_logprobs": "echo"}

    def prompts(self) -> Sequence[Prompt]:
        return self.prompt

    def options(self, defaults: Options) -> Options:
        options = super().options(without_chat(defaults))
        limit = self.max_completion_tokens or options.get("max_tokens") or 16  # OpenAI's default
        return with_given(
            options,
            max_tokens=1 if self.only_echoes else limit,  # a prompt's pass gives a token anyway
            logprobs=self.logprobs,
            prompt_logprobs=self.logprobs if self.echo else None,
        )
