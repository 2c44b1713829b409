"""From the body of a request to a job for the generator, and the reply that will report it."""

from collections.abc import Sequence

from ssdc_runtime import ArgumentError, Generator, Stream
from ssdc_runtime.options import Options
from ssdc_runtime.server.jobs import Job
from ssdc_runtime.server.replies.chat import ChatReply
from ssdc_runtime.server.replies.completion import CompletionReply
from ssdc_runtime.server.replies.reply import Reply
from ssdc_runtime.server.replies.responses import ResponsesReply
from ssdc_runtime.server.schema import Body, ChatBody, CompletionBody, ResponsesBody
from ssdc_runtime.server.schema.bodies import without_chat
from ssdc_runtime.server.settings import Settings
from ssdc_runtime.text.tokenizer import Prompt


class Service:
    """Tokenising a prompt and compiling a grammar take a while, so any thread may call it."""

    def __init__(self, generator: Generator, settings: Settings) -> None:
        # This refuses what the bundle cannot do.
        generator.stream([0], **without_chat(settings.defaults)).close()
        self._generator = generator
        self._defaults, self._model = settings.defaults, settings.model_name

    def chat(self, body: ChatBody) -> Reply:
        options = body.options(self._defaults)
        job = self._job(body, body.prompts(), body.n, options)
        return ChatReply(job, body, self._model, self._generator.tokenizer, options)

    def complete(self, body: CompletionBody) -> Reply:
        options, given = body.options(self._defaults), body.prompts()
        prompts = [self._checked(given, index) for index in range(len(given))]
        job = self._job(body, prompts, body.n, options)
        return CompletionReply(job, body, self._model, self._generator.tokenizer, prompts)

    def respond(self, body: ResponsesBody) -> Reply:
        job = self._job(body, body.prompts(), 1, body.options(self._defaults))
        return ResponsesReply(job, body, self._model, self._generator.tokenizer)

    def _job(self, body: Body, prompts: Sequence[Prompt], n: int, options: Options) -> Job:
        def open_stream(choice: int) -> Stream:
            own = options.copy()
            if (seed := options.get("seed")) is not None:
                own["seed"] = seed + choice % n
            return self._generator.stream(prompts[choice // n], **own)

        return Job(open_stream, len(prompts) * n, body.blame)

    def _checked(self, prompts: Sequence[Prompt], index: int) -> list[int]:
        """A prompt's ids. A bad one is refused before any of the others is answered."""
        try:
            with self._generator.stream(prompts[index]) as stream:
                return stream.prompt
        except ArgumentError as error:
            if len(prompts) == 1:
                raise
            raise ArgumentError(str(error), f"prompt[{index}]", error.kind) from None
