"""On a GPU, a fixed tree's tokens go from level to level without the host."""

from contextlib import nullcontext

import pytest

from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest
from toys import checkpoints, reference
from toys.backends import WatchedBackend

PROMPTS = [reference.random_prompt(length, length) for length in (3, 9)]


def with_log(bundle, folder):
    """A CPU's bundle with the buffer that a GPU's has, so that the two can be compared exactly."""
    buffers = read_manifest(bundle)["buffers"]
    buffers["propose.log"] = buffers["propose.tokens"] | {"shape": [2, 500]}
    return checkpoints.edited_bundle(bundle, folder, buffers=buffers)


class Listening(WatchedBackend):
    def __init__(self):
        super().__init__()
        self.reads = set()

    def read(self, buffer, *where):
        self.reads.add(buffer)
        return super().read(buffer, *where)


@pytest.fixture(scope="module")
def bundle(build, target):
    shape = {"depth": 4, "nodes": 12}
    return build(target, checkpoints.blurred(target), slots=2, speculation=shape)


@pytest.mark.parametrize(
    ("options", "stays"),
    [
        ({}, True),
        ({"temperature": 0.7, "logit_bias": {5: 3}}, True),
        ({"temperature": 0.7, "verify": "rejection", "depth": 3, "top_k": 2}, True),
        ({"temperature": 0.7, "verify": "rejection", "top_k": 2}, False),
        ({"presence_penalty": 1}, False),
    ],
)
def test_the_rounds_are_those_that_the_host_would_make(bundle, tmp_path, options, stays):
    backend, seen = Listening(), []
    for generator in (
        Generator(bundle, 1),
        Generator(with_log(bundle, tmp_path / "b"), backend=backend),
    ):
        streams = [generator.stream(p, max_tokens=30, seed=1, **options) for p in PROMPTS]
        first = [stream._session.step() for stream in streams]
        results = [stream.result() for stream in streams]
        seen.append((first, [(r.tokens, r.stats.drafted, r.stats.accepted) for r in results]))
    assert seen[0] == seen[1]
    assert ("propose.log" in backend.reads, "propose.tokens" in backend.reads) == (stays, not stays)


@pytest.mark.parametrize("for_good", [False, True])
def test_a_draft_that_is_not_finite_changes_nothing(bundle, tmp_path, target, for_good):
    backend = WatchedBackend()
    generator = Generator(with_log(bundle, tmp_path / "b"), backend=backend)

    def poison(calls):
        passes = backend.ran.count("draft")
        if calls[0].graph == "draft" and (passes >= 7 if for_good else passes == 7):
            backend.poison("draft.packed")

    backend.after = poison
    with pytest.warns(match="the target went on alone") if for_good else nullcontext():
        result = generator.generate(PROMPTS[0], max_tokens=40)
    assert result.tokens == reference.greedy(target, PROMPTS[0], 40)
    assert (result.stats.accepted > 10) != for_good
