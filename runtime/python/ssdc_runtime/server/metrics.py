"""What /metrics reports. docs/serving.md lists the names."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from ssdc_runtime import Generator, Result

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OUTCOMES = ("stop", "length", "cancelled", "rejected", "error")
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250)
_STATS = {  # a field of Stats: its counter, and what that counts
    "prefill_tokens": ("prefill_tokens", "Prompt tokens that were computed, not found in a cache"),
    "rounds": ("rounds", "Rounds of decoding"),
    "drafted": ("drafted_tokens", "Drafted tokens that the target judged"),
    "accepted": ("accepted_tokens", "Drafted tokens that are in an output"),
    "cache_hits": ("speculation_cache_hits", "SSD rounds whose draft was ready"),
    "cache_misses": ("speculation_cache_misses", "SSD rounds whose draft was not"),
}


class Metrics:
    def __init__(self, generator: Generator) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="ssdc", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, namespace="ssdc", registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, namespace="ssdc", registry=registry, buckets=_SECONDS)

        gauge("slots", "Requests that can be decoded together").set(generator.slots)
        free_slots = gauge("free_slots", "Slots that no request holds")
        free_slots.set_function(lambda: generator.free_slots)
        running = gauge("requests_running", "Requests that are being decoded")
        running.set_function(lambda: generator.slots - generator.free_slots)
        queued = gauge("requests_queued", "Requests that wait for a slot")
        queued.set_function(lambda: generator.waiting)
        self.first_text = histogram("first_token_seconds", "From admission to the first text")
        self.duration = histogram("request_seconds", "From admission to the end of the answer")
        requests = counter("requests", "Requests, by how they ended", "outcome")
        self._outcomes = {outcome: requests.labels(outcome) for outcome in _OUTCOMES}
        self._prompt = counter("prompt_tokens", "Tokens in the prompts of requests that ran")
        self._generated = counter("generated_tokens", "Tokens generated")
        self._stats = {stat: counter(*description) for stat, description in _STATS.items()}
        self._acceptance = gauge("acceptance", "Accepted over drafted tokens, since the start")
        self._accepted = self._drafted = 0

    def count(self, outcome: str) -> None:
        self._outcomes[outcome].inc()

    def add_tokens(self, prompt: int, generated: int) -> None:
        self._prompt.inc(prompt)
        self._generated.inc(generated)

    def add_result(self, result: Result) -> None:
        for stat, counter in self._stats.items():
            counter.inc(getattr(result.stats, stat))
        self._accepted += result.stats.accepted
        self._drafted += result.stats.drafted
        self._acceptance.set(self._accepted / max(self._drafted, 1))

    def render(self) -> bytes:
        return generate_latest(self._registry)
