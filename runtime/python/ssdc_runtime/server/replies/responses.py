"""The reply of /v1/responses: a list of items, which are announced, filled and closed in turn."""

import time
from collections.abc import AsyncIterator, Iterator
from itertools import count

from ssdc_runtime import Delta, Result
from ssdc_runtime.server.errors import ApiError
from ssdc_runtime.server.jobs import Job
from ssdc_runtime.server.replies.reply import Document, Reply, Usage, event, new_id
from ssdc_runtime.server.schema import ResponsesBody
from ssdc_runtime.text.tokenizer import Tokenizer

_KINDS = {  # of a delta: the beginning of its item's id, and the name of its events
    "text": ("msg_", "output_text"),
    "reasoning": ("rs_", "reasoning_text"),
    "arguments": ("fc_", "function_call_arguments"),
}


def _event(name: str, /, **fields: object) -> Document:
    return {"type": f"response.{name}", **fields}


class _Item:
    def __init__(self, first: Delta, index: int) -> None:
        self.kind = "arguments" if first.kind == "call" else first.kind
        prefix, self._name = _KINDS[self.kind]
        self._first, self._id, self._index = first, new_id(prefix), index
        self._pieces: list[str] = []
        self._status = "in_progress"
        self._place: Document = {"item_id": self._id, "output_index": index}
        self._place |= {} if self.kind == "arguments" else {"content_index": 0}
        self._scores: Document = {"logprobs": []} if self.kind == "text" else {}

    def open(self) -> Iterator[Document]:
        empty: Document = {} if self.kind == "arguments" else {"content": []}
        item = self.document() | empty
        yield _event("output_item.added", output_index=self._index, item=item)
        if self.kind != "arguments":
            yield _event("content_part.added", **self._place, part=self._part())

    def add(self, text: str) -> Document:
        self._pieces.append(text)
        return _event(f"{self._name}.delta", **self._place, **self._scores, delta=text)

    def close(self, status: str = "completed") -> Iterator[Document]:
        self._status, text, done = status, "".join(self._pieces), f"{self._name}.done"
        if self.kind == "arguments":
            yield _event(done, **self._place, name=self._first.text, arguments=text)
        else:
            yield _event(done, **self._place, **self._scores, text=text)
            yield _event("content_part.done", **self._place, part=self._part())
        yield _event("output_item.done", output_index=self._index, item=self.document())

    def document(self) -> Document:
        item = {"id": self._id, "status": self._status}
        if self.kind == "text":
            return {"type": "message", **item, "role": "assistant", "content": [self._part()]}
        if self.kind == "reasoning":
            return {"type": "reasoning", **item, "summary": [], "content": [self._part()]}
        call = {"call_id": self._first.id, "name": self._first.text}
        return {"type": "function_call", **item, **call, "arguments": "".join(self._pieces)}

    def _part(self) -> Document:
        part: Document = {"type": self._name, "text": "".join(self._pieces)}
        return part | ({"annotations": [], "logprobs": []} if self.kind == "text" else {})


class ResponsesReply(Reply):
    def __init__(self, job: Job, body: ResponsesBody, model: str, tokenizer: Tokenizer) -> None:
        super().__init__(job, body.stream)
        self._tokenizer = tokenizer
        self._items: list[_Item] = []
        self._head = body.repeated() | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "store": False,
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
        }

    async def whole(self) -> Document:
        async for last in self._happenings():  # noqa: B007
            pass
        return dict(last["response"])

    async def events(self) -> AsyncIterator[str]:
        numbers = count()

        def named(document: Document) -> str:
            numbered = document | {"sequence_number": next(numbers)}
            return f"event: {document['type']}\n{event(numbered)}"

        try:
            async for document in self._happenings():
                yield named(document)
        except ApiError as error:
            # OpenAI's client raises only for the key "error", and its types describe the others.
            yield named(error.document()["error"] | error.document() | {"type": "error"})
            cause = "server_error" if error.status >= 500 else "invalid_prompt"
            yield named(self._state("failed", error={"code": cause, "message": str(error)}))

    async def _happenings(self) -> AsyncIterator[Document]:
        yield self._state("in_progress") | {"type": "response.created"}
        yield self._state("in_progress")
        async for piece in self.job.pieces():
            for document in self._finish(piece.result) if piece.result else self._add(piece.delta):
                yield document

    def _add(self, delta: Delta) -> Iterator[Document]:
        items = self._items
        if not items or delta.kind != items[-1].kind:
            yield from items[-1].close() if items else ()
            items.append(_Item(delta, len(items)))
            yield from items[-1].open()
        if delta.text and delta.kind != "call":
            yield items[-1].add(delta.text)

    def _finish(self, result: Result) -> Iterator[Document]:
        if not self._items:
            yield from self._add(Delta("text", ""))
        is_cut = result.finish_reason == "length"
        status = "incomplete" if is_cut else "completed"
        has_open_call = sum(i.kind == "arguments" for i in self._items) > len(result.tool_calls)
        yield from self._items[-1].close("incomplete" if has_open_call else status)
        usage = Usage()
        usage.add_prompt(len(self.job.first_prompt), result)
        usage.add_output(result, self._tokenizer)
        counts = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.output,
        }
        details = {"reason": "max_output_tokens"} if is_cut else None
        yield self._state(status, usage=counts, incomplete_details=details)

    def _state(self, status: str, **fields: object) -> Document:
        output = [item.document() for item in self._items]
        return _event(status, response=self._head | {"status": status, "output": output} | fields)
