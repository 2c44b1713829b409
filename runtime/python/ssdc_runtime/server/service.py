"""From the body of a request to a job for the generator, and the reply that will report it."""

from collections.abc import Sequence

from ssdc_runtime import Generator
from ssdc_runtime.options import Options, parses_special
from ssdc_runtime.server.jobs import Job
from ssdc_runtime.server.replies import ChatReply, CompletionReply, Reply
from ssdc_runtime.server.schema import ChatBody, CompletionBody
from ssdc_runtime.server.settings import Settings
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.spelling import Spelling


class Service:
    """Tokenising a long prompt takes a while, so `chat` and `complete` may run in any thread."""

    def __init__(self, generator: Generator, settings: Settings) -> None:
        generator.stream([0], **settings.defaults).close()  # refuses what this bundle cannot do
        self._generator = generator
        self._settings = settings
        self._spelling = Spelling(generator.tokenizer)

    def chat(self, body: ChatBody) -> Reply:
        options = body.options(self._settings.defaults)
        messages = [message.for_template() for message in body.messages]
        prompt = self._generator.tokenizer.fit(
            messages, self._generator.context, parse_special=parses_special(options)
        )
        job = Job(self._generator.stream(prompt, **options), len(prompt))
        answer = self._answer(options, prompt)
        return ChatReply(job, self._settings.model_name, self._spelling, answer)

    def complete(self, body: CompletionBody) -> Reply:
        options = body.options(self._settings.defaults)
        prompt = self._generator.tokenizer.fit(body.prompt, self._generator.context)
        job = Job(self._generator.stream(prompt, **options), len(prompt))
        text = body.prompt
        length = len(text if isinstance(text, str) else self._generator.tokenizer.decode(text))
        answer = self._answer(options, prompt)
        return CompletionReply(job, self._settings.model_name, self._spelling, answer, length)

    def _answer(self, options: Options, prompt: Sequence[int]) -> Answer | None:
        if options.get("logprobs") is None:
            return None
        return self._generator.tokenizer.answer(prompt)
