"""Several clients at once, and clients or servers that leave."""

import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest


def text_of(stream):
    return "".join(chunk.choices[0].text for chunk in stream)


def refuses_connections(served):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", served.http.base_url.port)) != 0


def test_requests_past_the_slots_wait_and_past_the_queue_are_refused(start, gate, solo):
    served = start(max_queue=6)
    requests = [
        (
            f"Prompt {n} " * (1 + 2 * n),
            {"max_tokens": 12 + 3 * n, "temperature": n % 3 / 2, "seed": n},
        )
        for n in range(8)
    ]
    gate.allow(0)
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(served.complete, prompt, **options) for prompt, options in requests]
        try:
            served.wait_for({"requests_running": 2, "requests_queued": 6})
            for stream in (False, True):
                with pytest.raises(openai.RateLimitError, match="limit of 6") as caught:
                    served.complete(stream=stream)
            assert caught.value.response.headers["Retry-After"] == "1"
            assert served.http.get("/health").status_code == 200
        finally:
            gate.allow()
    for reply, (prompt, options) in zip(replies, requests, strict=True):
        assert reply.result().choices[0].text == solo.generate(prompt, **options).text
    assert served.metrics().items() >= {("requests_total:rejected", 2), ("free_slots", 2)}


def test_a_client_that_leaves_mid_stream_frees_its_slot_within_two_rounds(served, gate):
    gate.allow(6)
    with served.complete(max_tokens=180, stream=True) as stream:
        assert next(stream).choices[0].text
        served.wait_until(lambda: gate.held and gate.passes == gate.limit)
        assert served.metrics()["free_slots"] == 1
    served.wait_for({"requests_total:cancelled": 1, "free_slots": 2})
    passes = gate.passes
    gate.allow()
    served.wait_for({"requests_running": 0})
    assert gate.passes - passes <= 2


def test_a_client_that_leaves_before_any_text_gives_up_its_place(start, gate, solo):
    served = start(max_queue=1)
    gate.allow(0)
    staying = served.complete(stream=True)
    with socket.create_connection(("127.0.0.1", served.http.base_url.port)) as not_streamed:
        body = b'{"prompt": "Hi", "max_tokens": 180}'
        head = f"POST /v1/completions HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
        not_streamed.sendall(head.encode() + body)
        served.wait_for({"requests_running": 2})
        with served.complete(stream=True):
            served.wait_for({"requests_queued": 1})
        served.wait_for({"requests_queued": 0, "requests_total:cancelled": 1})
    served.wait_for({"requests_total:cancelled": 2})
    gate.allow()
    assert text_of(staying) == solo.generate("Hi", max_tokens=16).text
    served.wait_for({"requests_running": 0, "free_slots": 2, "generated_tokens_total": 16})


def test_a_client_that_does_not_read_holds_no_slot(served, solo):
    unread = served.complete(max_tokens=100, logprobs=20, stream=True)
    served.wait_for({"requests_total:length": 1, "free_slots": 2})
    assert text_of(unread) == solo.generate("Hi", max_tokens=100).text


def test_a_drain_finishes_running_and_waiting_requests_and_takes_no_more(served, gate, solo):
    gate.allow(0)
    streams = [served.complete(stream=True) for _ in range(3)]
    served.server.should_exit = True
    served.wait_until(lambda: refuses_connections(served))
    gate.allow()
    assert list(map(text_of, streams)) == [solo.generate("Hi", max_tokens=16).text] * 3


def test_a_drain_that_runs_out_of_time_says_so(start, gate, generator):
    served = start(drain_seconds=0)
    gate.allow(0)
    stream = served.complete(stream=True)
    served.server.should_exit = True
    with pytest.raises(openai.APIError, match="shutting down"):
        text_of(stream)
    assert generator.free_slots == 2
