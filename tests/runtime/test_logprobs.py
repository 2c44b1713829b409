"""Log-probabilities are the target's own, for accepted, corrected and bonus tokens alike."""

import numpy as np
import pytest
import scipy.special

from toys import reference

PROMPT = reference.random_prompt(9)


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 1},
        {"mode": "plain"},
        {"mode": "ssd", "temperature": 0.6, "depth": 2},
        {"temperature": 0.5, "top_k": 40, "verify": "rejection", "frequency_penalty": 0.5},
    ],
)
def test_they_equal_the_references(toy, target, options):
    result = toy("partial", "tree").generate(PROMPT, max_tokens=60, logprobs=20, seed=0, **options)
    rows = reference.logits(target, PROMPT + result.tokens)[len(PROMPT) - 1 : -1]
    assert [entry.token for entry in result.logprobs] == result.tokens
    for entry, row in zip(result.logprobs, scipy.special.log_softmax(rows, axis=1), strict=True):
        tokens, values = zip(*entry.top, strict=True)
        np.testing.assert_allclose([entry.logprob, *values], row[[entry.token, *tokens]], atol=1e-4)
        np.testing.assert_allclose(values, np.sort(row)[::-1][:20], atol=1e-4)
    if options.get("mode") != "plain":  # some rounds ended in a bonus token, some in a correction
        last = options.get("depth", 2) - 1
        assert 0 < result.stats.accepted_by_depth[last] < result.stats.rounds


def test_they_end_with_the_tokens_and_are_given_only_if_asked(toy):
    generator = toy("perfect", "chain")
    whole = generator.generate(PROMPT, max_tokens=20)
    assert whole.logprobs is None
    stop = next(letter for letter in whole.text[2:] if letter.isascii())
    result = generator.generate(PROMPT, max_tokens=20, logprobs=0, stop=stop)
    assert len(result.tokens) < 20
    assert [(entry.token, entry.top) for entry in result.logprobs] == [
        (t, []) for t in result.tokens
    ]
    with pytest.raises(ValueError, match="logprobs is 21"):
        generator.generate(PROMPT, logprobs=21)
