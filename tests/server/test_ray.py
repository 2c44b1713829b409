"""Two Ray Serve replicas on loopback. scripts/test-ray runs this."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("SSDC_TEST_RAY"), reason="starts a Ray cluster; use scripts/test-ray"
)


@pytest.fixture
def url(bundle, tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/test-ray"
    # Even with usage statistics off, Ray 2.61 asks cloud metadata services where it runs, unless
    # it finds a cluster's configuration.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # means loopback, on Linux too
    monkeypatch.setenv("SSDC_API_KEY", "secret")
    import ray
    from ray import serve

    from ssdc_runtime.server.deployment import application

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # On finding a TPU, Ray would ask a metadata service about that too.
    machine = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 2**27}
    ray.init("local", include_dashboard=False, **machine)
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        arguments = {"replicas": "2", "reasoning": "split", "cors_origin": "*"}
        serve.run(application({"bundle": str(bundle), **arguments}))
        yield f"http://127.0.0.1:{port}"
    finally:
        serve.shutdown()
        ray.shutdown()


def replicas():
    import psutil  # comes with Ray

    children = psutil.Process().children(recursive=True)
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return {child.pid for child in alive if "ServeReplica" in " ".join(child.cmdline())}


def test_two_replicas_answer_and_service_goes_on_when_one_is_killed(url, solo):
    http = httpx2.Client(base_url=url, trust_env=False, timeout=120)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0, http_client=http)
    chats = [[{"role": "user", "content": f"Question {n}"}] for n in range(16)]
    expected = [solo.generate(chat, max_tokens=30).text for chat in chats]

    def ask(chat):
        stream = client.chat.completions.create(model="", messages=chat, max_tokens=30, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

    def answered_by_each():
        """A scrape reaches any one replica, which its time of starting tells from the other."""
        counts = {}
        for _ in range(40):
            lines = http.get("/metrics", headers={"Authorization": "Bearer secret"}).text
            values = dict(line.split() for line in lines.splitlines() if line[0] != "#")
            started = values["ssdc_rounds_created"]
            counts[started] = float(values['ssdc_requests_total{outcome="length"}'])
        return list(counts.values())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, chats)) == expected
        counts = answered_by_each()
        assert (len(counts), sum(counts), 0 in counts) == (2, 16, False)
        assert http.get("/v1/models").status_code == 401
        page = {"Origin": "http://localhost:3000"}
        reply = client.responses.with_raw_response.create(
            model="", input="Hi", extra_body={"regex": "yes"}, extra_headers=page
        )
        assert reply.parse().output_text == "yes"
        assert reply.headers["Access-Control-Allow-Origin"] == "*"

        killed, survivor = replicas()
        os.kill(killed, signal.SIGKILL)
        assert list(pool.map(ask, chats)) == expected
        deadline = time.monotonic() + 120
        while len(answered_by_each()) < 2:  # Ray starts another
            assert time.monotonic() < deadline
        assert len(replicas() - {killed, survivor}) == 1
