"""With heads that are often right, the output is still the target's own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ssdc_runtime import Generator
from toys import masks, native, reference
from toys.backends import WatchedBackend

SAMPLES = 1500


@pytest.mark.parametrize("shape", ["tree", "adaptive"])
@pytest.mark.slow_after_first
def test_greedy_output_is_the_targets(generator_with, base, prompt, kind, shape):
    result = generator_with(kind, shape).generate(
        prompt, deterministic=True
    )  # to the context's end
    assert result.tokens == reference.greedy(base, prompt, 192 - len(prompt))
    assert 10 < result.stats.accepted - result.stats.looked_up < result.stats.drafted
    assert result.stats.accepted_by_depth[1] > 0


def test_each_chain_is_what_the_head_says_after_partly_accepted_rounds(
    generator_with, fitted, base, prompt, kind
):
    """A stale feature or cache row would only lower acceptance, so that is checked exactly."""
    result = generator_with(kind, "tree").generate(prompt, max_tokens=60, depth=3)
    text, done, expected = prompt + result.tokens, len(prompt) + 1, [0, 0, 0]
    while done < len(text):
        path = []
        while len(path) < min(3, len(text) - done - 1):
            guess = int(fitted(kind).logits(base, text[:done], path).argmax())
            if guess != text[done + len(path)]:
                break
            expected[len(path)] += 1
            path.append(guess)
        done += len(path) + 1
    assert result.stats.accepted_by_depth == expected
    assert expected[0] > expected[2] > 0


@pytest.mark.parametrize("shape", ["tree", "slots"])
@pytest.mark.parametrize("options", [{}, {"mode": "plain"}, {"temperature": 0.6, "seed": 1}])
def test_the_features_that_rounds_leave_are_the_targets(
    generator_with, fitted, base, prompt, kind, shape, options
):
    generator = generator_with(kind, shape)
    text = prompt + generator.generate(prompt, max_tokens=45, **options).tokens
    for length in range(len(text), len(prompt), -4):  # from the caches, with nothing computed again
        ours = generator.logits(text[:length], role="draft")[0]
        np.testing.assert_allclose(ours, fitted(kind).logits(base, text[:length], []), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("verify", ["rejection", "coupled"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("tree", {"temperature": 1.0, "top_k": 2}),
        ("adaptive", {"temperature": 0.8, "top_k": 3, "top_p": 0.8, "repetition_penalty": 1.2}),
    ],
)
def test_sampled_text_has_the_targets_distribution(
    generator_with, base, prompt, kind, verify, shape, options
):
    settings = {"max_tokens": 5, "verify": verify, "deterministic": True, **options}
    results = [
        generator_with(kind, shape).generate(prompt, seed=seed, **settings)
        for seed in range(SAMPLES)
    ]
    accepted = [result.stats.accepted for result in results]
    assert 0.2 < np.mean(accepted) < 2.8
    assert max(accepted) >= 2
    exact = reference.sequence_probabilities(base, prompt, 5, options, 5 / SAMPLES)
    assert reference.chi_square([tuple(result.tokens) for result in results], exact) > 1e-3


def test_requests_in_a_batch_draft_as_they_would_alone(generator_with, prompt, kind):
    generator = generator_with(kind, "slots")
    text = prompt + generator.generate(prompt, max_tokens=20).tokens

    def answer(length):
        result = generator.generate(text[:length], max_tokens=40)
        return result.tokens, result.stats.accepted_by_depth

    lengths = range(len(prompt), len(text), 4)
    with ThreadPoolExecutor(len(lengths)) as pool:
        assert list(pool.map(answer, lengths)) == list(map(answer, lengths))


def test_a_borrowed_prefix_brings_its_features(generator_with, fitted, base, kind):
    generator, text = generator_with(kind, "slots"), reference.random_prompt(100, 7)
    lender = generator.stream([*text, 1], max_tokens=80)
    next(lender), next(lender)
    assert generator.generate([*text, 2], max_tokens=6).stats.prefill_tokens == 1
    ours = generator.logits([*text, 2], role="draft")[0]  # in the slot that borrowed
    np.testing.assert_allclose(ours, fitted(kind).logits(base, [*text, 2], []), atol=1e-3)
    lender.close()


def test_features_stay_on_the_device(bundle_with, prompt, kind):
    touched = set()

    class Backend(WatchedBackend):
        def read(self, buffer, *arguments):
            touched.add(buffer)
            return super().read(buffer, *arguments)

        def write(self, buffer, *arguments):
            touched.add(buffer)
            return super().write(buffer, *arguments)

    result = Generator(bundle_with(kind, "tree"), backend=Backend()).generate(prompt, max_tokens=20)
    assert result.stats.accepted > 0
    assert "draft.follows" in touched
    assert not [name for name in touched if name.endswith(("features", "states")) or ".tap" in name]


def test_ssd_and_too_deep_a_chain_are_refused(generator_with, prompt):
    with pytest.raises(ValueError, match="needs a draft model, and this bundle has heads"):
        generator_with("eagle3", "adaptive").generate(prompt, mode="ssd")
    with pytest.raises(ValueError, match="depth is 4, and must be from 1 to 3"):
        generator_with("medusa", "adaptive").generate(prompt, depth=4)


def test_the_cpp_library_gives_pythons_tokens(bundle_with, generator_with, prompt, kind):
    folder, _ = native.build_library("static", BUILD_SHARED_LIBS=False, CMAKE_INSTALL_LIBDIR="lib")
    options = ("--ids", ",".join(map(str, prompt)), "--max-tokens", 40, "--temperature", 0.3)
    program = next(folder.rglob("ssdc-generate"))
    printed = native.run(program, bundle_with(kind, "tree"), *options, "--seed", 7)
    expected = generator_with(kind, "tree").generate(prompt, max_tokens=40, temperature=0.3, seed=7)
    assert [int(word) for word in printed.split()] == expected.tokens


@pytest.mark.parametrize("shape", ["tree", "adaptive", "slots"])
def test_a_head_drafts_under_masks(generator_with, kind, shape, base, prompt):
    generator, sampled = generator_with(kind, shape), {"temperature": 0.8, "seed": 3}
    plain = masks.finish(masks.start(generator, prompt, max_tokens=30, mode="plain", **sampled))
    for options, expected in [({}, masks.greedy(base, prompt, 30)), (sampled, plain)]:
        session = masks.start(generator, prompt, max_tokens=30, deterministic=True, **options)
        assert masks.finish(session) == expected
        assert session.stats.forced > 0
