"""The reply of /v1/completions."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from ssdc_runtime import Delta
from ssdc_runtime.server import logprobs
from ssdc_runtime.server.jobs import Job, Piece
from ssdc_runtime.server.replies.choices import Change, ChoicesReply
from ssdc_runtime.server.replies.reply import Document
from ssdc_runtime.server.schema import CompletionBody
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import Tokenizer


class CompletionReply(ChoicesReply):
    ID_PREFIX, WHOLE, CHUNK = "cmpl-", "text_completion", "text_completion"

    def __init__(
        self,
        job: Job,
        body: CompletionBody,
        model: str,
        tokenizer: Tokenizer,
        prompts: Sequence[list[int]],
    ) -> None:
        super().__init__(job, body, model)
        self._body, self._prompts = body, prompts
        self._tokenizer, self._spelling = tokenizer, Spelling(tokenizer)
        self._texts = [p if isinstance(p, str) else tokenizer.decode(p) for p in body.prompt]

    async def _changes(self) -> AsyncIterator[Change]:
        body, aligners = self._body, {}
        async for piece in self.job.pieces():
            choice, result = piece.choice, piece.result
            prompt = self._prompts[choice // body.n]
            if choice not in aligners:
                aligners[choice] = logprobs.Aligner(self._spelling, self._tokenizer.answer(prompt))
                if body.echo:
                    yield await asyncio.to_thread(self._echo, piece)  # a prompt may be long
            if result and choice % body.n == 0:
                self._usage.add_prompt(len(prompt), result)
            if not body.only_echoes:
                if result:
                    self._usage.add_output(result, self._tokenizer)
                placed = self._place(piece, aligners[choice])
                yield Change(choice, [piece.delta], placed, piece.finish_reason)
            elif result:
                yield Change(choice, finish_reason="length")

    def _echo(self, piece: Piece) -> Change:
        index = piece.choice // self._body.n
        text, change = self._texts[index], Change(piece.choice)
        change.deltas.append(Delta("text", text))
        if self._body.logprobs is not None:
            empty, first = self._tokenizer.answer([]), self._prompts[index][0]
            scores = piece.prompt_logprobs or ()
            change.placed = logprobs.place_prompt(self._spelling, empty, text, first, scores)
        return change

    def _place(self, piece: Piece, aligner: logprobs.Aligner) -> logprobs.Placed:
        """With `echo` no token is left out: harnesses count back from the end, to the prompt's."""
        ending, scores = piece.finish_reason, piece.logprobs
        if self._body.echo:
            return aligner.advance(piece.delta.text, scores, ending and "length")
        scores = [score for score in scores if score.token not in self.job.end_tokens]
        return aligner.advance(piece.delta.text, scores, ending)

    def _content(self, deltas: Sequence[Delta]) -> Document:
        return {"text": "".join(delta.text for delta in deltas)}

    def _logprobs(self, change: Change) -> Document | None:
        if self._body.logprobs is None:
            return None
        length = len(self._texts[change.choice // self._body.n])
        return logprobs.for_completion(self._spelling, change.placed, length)
