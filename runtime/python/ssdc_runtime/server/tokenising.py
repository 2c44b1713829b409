"""/tokenize, /detokenize and /tokenizer_info."""

from fastapi.responses import JSONResponse, Response

from ssdc_runtime import ArgumentError, Generator
from ssdc_runtime.options import Options, parses_special
from ssdc_runtime.server.schema import DetokenizeBody, TokenizeBody

_MOST_TOKENS = 131_072  # or the context, if that is larger


class Tokenising:
    """Any thread may call it."""

    def __init__(self, generator: Generator, defaults: Options) -> None:
        self._tokenizer, self._context = generator.tokenizer, generator.context
        self._generator, self._defaults = generator, defaults
        self._most = max(self._context, _MOST_TOKENS)

    def tokenize(self, body: TokenizeBody) -> Response:
        try:
            tokens = self._encode(body)
        except ArgumentError as error:
            if error.kind != "context_length":
                raise
            raise ArgumentError(f"it is past this route's limit of {self._most} tokens") from None
        name = self._tokenizer.library.id_to_token
        return JSONResponse(
            {
                "count": len(tokens),
                "max_model_len": self._context,
                "tokens": tokens,
                "token_strs": list(map(name, tokens)) if body.return_token_strs else None,
            }
        )

    def detokenize(self, body: DetokenizeBody) -> Response:
        library, tokens = self._tokenizer.library, body.tokens
        if len(tokens) > self._most:
            message = f"tokens has {len(tokens)} ids, and may have at most {self._most}"
            raise ArgumentError(message, "tokens")
        if unknown := [token for token in set(tokens) if library.id_to_token(token) is None]:
            message = f"tokens has the id {min(unknown)}, which the tokenizer does not have"
            raise ArgumentError(message, "tokens")
        return JSONResponse({"prompt": library.decode(tokens, skip_special_tokens=False)})

    def describe(self) -> dict[str, str | None]:
        """The token that is put before raw text, and one that ends an answer."""
        with self._generator.stream([0]) as stream:
            ends = stream.end_tokens
        starts = self._tokenizer.vocabulary.encode("", add_special_tokens=True)
        return {
            role: next(map(self._tokenizer.library.id_to_token, tokens), None)
            for role, tokens in (("bos_token", starts), ("eos_token", ends))
        }

    def _encode(self, body: TokenizeBody) -> list[int]:
        room = self._most + 1  # `fit` keeps one token free
        if body.messages:
            return self._tokenizer.fit(
                [message.for_template() for message in body.messages],
                room,
                parse_special=parses_special(self._defaults),
                tools=body.tools,
                template_kwargs=body.template_kwargs(self._defaults),
                continue_final_message=bool(body.continue_final_message),
            )
        text, adds = body.prompt or "", body.add_special_tokens is not False
        tokens = self._tokenizer.fit(text, room) if text else None  # which holds it to the limit
        if tokens and adds:
            return tokens
        return self._tokenizer.vocabulary.encode(text, add_special_tokens=adds)
