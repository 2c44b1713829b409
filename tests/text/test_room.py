"""A prompt is refused if it cannot fit, and only then."""

import pytest

from ssdc_runtime import ArgumentError
from toys.vocabularies import byte_level, load, unigram

STRIPPING = {"normalizer": {"type": "Strip", "strip_left": True, "strip_right": True}}


@pytest.mark.parametrize(
    ("document", "flags", "text"),
    [
        (byte_level(), {}, " " * 64 * 127),
        (byte_level() | STRIPPING, {}, " " * 50_000 + "a" + " " * 50_000),
        (byte_level(), {"rstrip": True}, "</s>" + " " * 50_000 + "a"),
        (byte_level(), {"lstrip": True}, "a" + " " * 50_000 + "</s>"),
        (unigram(), {}, "a" + "語" * 50_000 + "b"),
    ],
    ids=["long tokens", "normaliser", "rstrip", "lstrip", "fused"],
)
def test_a_long_text_of_few_tokens_fits(tmp_path, document, flags, text):
    tokenizer = load(tmp_path, document, **flags)
    assert tokenizer.fit(text, 128) == list(tokenizer.library.encode(text).ids)


def test_what_a_template_drops_does_not_count(tmp_path):
    tokenizer = load(tmp_path, byte_level(), "{{ messages[-1].content | trim }}")
    messages = [{"role": "user", "content": " " * 1000 + "a"}] * 500
    assert tokenizer.fit(messages, 128) == tokenizer.encode("a")


def test_the_last_token_that_fits_is_the_one_before_the_context(tmp_path):
    tokenizer = load(tmp_path, byte_level(), "{{ messages[0].content }}")
    for make in (
        lambda n: "b" * n,
        lambda n: iter([5] * n),
        lambda n: [{"role": "user", "content": "</s>" + "b" * (n - 4)}],
    ):
        assert len(tokenizer.fit(make(127), 128)) == 127
        with pytest.raises(ArgumentError, match=r"128 tokens.*context of 128") as caught:
            tokenizer.fit(make(128), 128)
        assert (caught.value.argument, caught.value.kind) == ("prompt", "context_length")


def test_loops_keep_their_variables_in_the_sandbox(tmp_path):
    template = (
        "{% macro m(x) %}{{ x ~ '!' * 2 }}{% endmacro %}{% for x in 'abc' if x != 'b' %}"
        "{{ loop.length }}{{ loop.last }}{{ m(x) }}{% endfor %}{% for x in nothing %}{% else %}"
        "{% set y %}{{ 2 ** 3 + 1 }}{% endset %}{{ ['z'] | map('upper') | join + y }}{% endfor %}"
    )
    tokenizer = load(tmp_path, byte_level(), template)
    tokens = tokenizer.fit([{"role": "user", "content": ""}], 128)
    assert tokenizer.decode(tokens) == "2Falsea!!2Truec!!Z9"
