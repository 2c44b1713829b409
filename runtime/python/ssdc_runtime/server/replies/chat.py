"""The reply of /v1/chat/completions."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence

from ssdc_runtime import Delta
from ssdc_runtime.options import Options, stop_strings
from ssdc_runtime.server import logprobs
from ssdc_runtime.server.jobs import Job, Piece
from ssdc_runtime.server.replies.choices import Change, ChoicesReply
from ssdc_runtime.server.replies.reply import Document
from ssdc_runtime.server.schema import ChatBody
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import Tokenizer

_KEYS = {"text": "content", "reasoning": "reasoning_content"}


class ChatReply(ChoicesReply):
    ID_PREFIX, WHOLE, CHUNK = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(
        self, job: Job, body: ChatBody, model: str, tokenizer: Tokenizer, options: Options
    ) -> None:
        super().__init__(job, body, model)
        self._tokenizer, self._spelling = tokenizer, Spelling(tokenizer)
        self._has_logprobs, self._options = body.logprobs, options

    async def _changes(self) -> AsyncIterator[Change]:
        for choice in range(self.job.choices):
            yield Change(choice)
        placers: dict[int, Callable[[Piece], logprobs.Placed]] = defaultdict(self._placer)
        calls: Counter[int] = Counter()  # that each choice has opened
        async for piece in self.job.pieces():
            change = Change(piece.choice, [piece.delta])
            change.placed = placers[piece.choice](piece) if self._has_logprobs else []
            calls[piece.choice] += piece.delta.kind == "call"
            if result := piece.result:
                is_whole = 0 < len(result.tool_calls) == calls[piece.choice]
                is_call = is_whole and result.finish_reason == "stop"
                change.finish_reason = "tool_calls" if is_call else result.finish_reason
                self._usage.add_output(result, self._tokenizer)
                if piece.choice == 0:
                    self._usage.add_prompt(len(self.job.first_prompt), result)
            yield change

    def _placer(self) -> Callable[[Piece], logprobs.Placed]:
        """The deltas leave out the marks around reasoning and calls, so this decodes for itself."""
        prompt, least = self.job.first_prompt, self._options.get("min_tokens") or 0
        aligner = logprobs.Aligner(self._spelling, self._tokenizer.answer(prompt))
        answer = self._tokenizer.answer(prompt, stop_strings(self._options), min_tokens=least)

        def place(piece: Piece) -> logprobs.Placed:
            scores = [each for each in piece.logprobs if each.token not in self.job.end_tokens]
            for score in scores:
                answer.add(score.token)
            if piece.result:
                answer.finish()
            return aligner.advance(answer.take(), scores, piece.finish_reason)

        return place

    def _content(self, deltas: Sequence[Delta]) -> Document:
        def joined(kind: str, index: int = 0) -> str:
            return "".join(texts[kind, index])

        texts: dict[tuple[str, int], list[str]] = defaultdict(list)
        for delta in deltas:
            texts[delta.kind, delta.index].append(delta.text)
        calls = [_call(d, joined("arguments", d.index)) for d in deltas if d.kind == "call"]
        content = joined("text") or (None if calls else "")
        extras = {"reasoning_content": joined("reasoning"), "tool_calls": calls}
        message = {"role": "assistant", "content": content, "refusal": None}
        return {"message": message | {name: value for name, value in extras.items() if value}}

    def _chunk(self, deltas: Sequence[Delta]) -> Document:
        if not deltas:
            return {"delta": {"role": "assistant", "content": ""}}
        (delta,) = deltas
        if delta.kind in _KEYS:
            return {"delta": {_KEYS[delta.kind]: delta.text} if delta.text else {}}
        call = _call(delta, "") if delta.kind == "call" else {"function": {"arguments": delta.text}}
        return {"delta": {"tool_calls": [{"index": delta.index} | call]}}

    def _logprobs(self, change: Change) -> Document | None:
        return logprobs.for_chat(self._spelling, change.placed) if self._has_logprobs else None


def _call(opening: Delta, arguments: str) -> Document:
    function = {"name": opening.text, "arguments": arguments}
    return {"id": opening.id, "type": "function", "function": function}
