"""The bodies of /tokenize and /detokenize, which are vLLM's."""

from typing import Annotated, ClassVar

from pydantic import Field, model_validator

from ssdc_runtime.server.schema.bodies import Templated
from ssdc_runtime.server.schema.messages import Messages
from ssdc_runtime.server.schema.parsing import FAIL_FAST, Neutral, Request, refusal


class TokenizeBody(Templated):
    NEUTRAL: ClassVar[Neutral] = {"tools": ([],)}

    prompt: str | None = None
    messages: Messages | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool = False

    @model_validator(mode="after")
    def _is_text_or_chat(self) -> "TokenizeBody":
        if (self.prompt is None) == (self.messages is None):
            raise refusal("prompt", "give either it or `messages`")
        if self.messages and self.add_special_tokens:
            raise refusal("add_special_tokens", "a chat template adds its own, so it must be false")
        for name in Templated.model_fields if self.messages is None else ():
            if name != "model" and name in self.model_fields_set:
                raise refusal(name, "it needs `messages`")
        return self

    def fields(self) -> dict[str, str]:
        prompt = "messages" if self.messages else "prompt"
        return {"prompt": prompt, "template_kwargs": "chat_template_kwargs"}


class DetokenizeBody(Request):
    tokens: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], FAIL_FAST]
