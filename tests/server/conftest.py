"""A real server on loopback, in a thread so that a test can hold its rounds back."""

import threading
import time
from contextlib import ExitStack
from functools import cache

import httpx2
import openai
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent
from prometheus_client.parser import text_string_to_metric_families

from ssdc_runtime import Generator, _core
from ssdc_runtime.server.listener import Server, listen, url_of
from ssdc_runtime.server.settings import Settings
from toys import checkpoints
from toys.backends import WatchedBackend

# Qwen's tags, in a template that is short enough for the toy's context.
AGENT_TEMPLATE = (
    '{# "arguments": is what shows that its calls are in JSON #}'
    "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}{{ reasoning_effort }}"
    "{% for m in messages %}[{{ m.role }}]{{ m.reasoning_content }}{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}"
    "{{ c.function.arguments | tojson }}{% endfor %}{{ eos_token }}{% endfor %}[assistant]"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)


class GatedBackend(WatchedBackend):
    """Counts the target's passes, and holds back those past `limit`."""

    def __init__(self):
        super().__init__()
        self.passes, self.limit, self.held, self.failure = 0, None, False, None
        self._changed = threading.Condition()

    def allow(self, passes=None):
        with self._changed:
            self.limit = None if passes is None else self.passes + passes
            self._changed.notify_all()

    def before(self, calls):
        if not calls[0].graph.startswith("target"):
            return
        with self._changed:
            self.held = True
            self._changed.wait_for(lambda: self.limit is None or self.passes < self.limit)
            self.held = False
            self.passes += 1
        if self.failure:
            raise self.failure


@cache
def _event_type():
    return pydantic.TypeAdapter(ResponseStreamEvent)


class Running:
    def __init__(self, server, url):
        self.server = server
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60)
        self.client = openai.OpenAI(
            base_url=f"{url}/v1", api_key="unused", max_retries=0, timeout=60, http_client=self.http
        )

    def chat(self, text="Hi", **fields):
        fields.setdefault("messages", [{"role": "user", "content": text}])
        return self.client.chat.completions.create(model="toy", **fields)

    def complete(self, prompt="Hi", **fields):
        return self.client.completions.create(model="toy", prompt=prompt, **fields)

    def respond(self, **fields):
        return self.client.responses.create(model="toy", **fields)

    def response_events(self, **fields):
        """Held strictly to the client's types, which the client itself does not do."""
        lines = self.http.post("/v1/responses", json=fields | {"stream": True}).text.splitlines()
        events = [_event_type().validate_json(s[5:]) for s in lines if s.startswith("data:")]
        assert [f"event: {event.type}" for event in events] == lines[::3]
        assert [event.sequence_number for event in events] == list(range(len(events)))
        return events

    def metrics(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return {
            ":".join([sample.name.removeprefix("ssdc_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def wait_for(self, expected):
        """Until the metrics have these values."""
        self.wait_until(lambda: self.metrics().items() >= expected.items())

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture(scope="session")
def bundle(build, target):
    return build(target, checkpoints.blurred(target), slots=2, speculation={"depth": 4})


@pytest.fixture(scope="session")
def solo(bundle):
    """Says what the server should answer."""
    return Generator(bundle, threads=1)


@pytest.fixture(scope="session")
def gate():
    return GatedBackend()


@pytest.fixture(scope="session")
def generator(bundle, gate):
    return Generator(bundle, backend=gate)


@pytest.fixture
def start(generator, gate):
    def start(generator=generator, **settings):
        listener = stack.enter_context(listen("127.0.0.1", 0))
        running = Running(Server(generator, Settings("toy", **settings)), url_of(listener))
        thread = threading.Thread(target=running.server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, running.server, "should_exit", True)
        stack.enter_context(running.http)
        return running

    with ExitStack() as stack:
        yield start
        gate.failure = None
        gate.allow()


@pytest.fixture
def served(start):
    return start()


@pytest.fixture(scope="session")
def agent_bundle(bundle, tmp_path_factory):
    """The toy, with an end token and a template that knows tools and reasoning."""
    folder = tmp_path_factory.mktemp("agent")
    return checkpoints.edited_bundle(bundle, folder, end_tokens=[257], chat_template=AGENT_TEMPLATE)


@pytest.fixture(scope="session")
def agent_generator(agent_bundle):
    return Generator(agent_bundle, threads=1)


@pytest.fixture
def agent(start, agent_generator):
    return start(agent_generator)


@pytest.fixture
def say(agent_generator, monkeypatch):
    """Makes the agent answer with a given text. The list that it returns collects the prompts."""
    tokenizer, open_session = agent_generator.tokenizer, _core.Session

    def say(text):
        script, prompts = [*tokenizer.encode(text)[1:], 257], []

        def mask(kept, tokens, allowed):
            allowed[:] = (1 << script[kept + len(tokens)]).to_bytes(len(allowed), "little")

        def scripted(model, prompt, options):
            prompts.append(tokenizer.decode(prompt))
            options.set_mask(mask)
            return open_session(model, prompt, options)

        monkeypatch.setattr(_core, "Session", scripted)
        return prompts

    return say
