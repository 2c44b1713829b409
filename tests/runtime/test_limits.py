"""Past a limit comes a clear refusal. docs/limits.md lists them."""

import json
import math
import subprocess
import sys
from fractions import Fraction

import pytest

from ssdc_runtime import ArgumentError, Generator
from ssdc_runtime.conversation import Conversation
from ssdc_runtime.server.settings import Settings
from toys import floods

NOT_SMALL = [10**400, -(10**400), 10**5000, 2**40, -(2**40), math.inf, math.nan, "1", 1j]
FRACTIONS = "temperature top_p min_p repetition_penalty presence_penalty frequency_penalty saguaro"


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_huge_or_endless_argument_is_refused_under_a_cap_on_memory(toy_bundle):
    command = floods.child("refuse_calls", toy_bundle("partial", "tree"))
    lines = subprocess.check_output(command, timeout=120).splitlines()
    assert len(lines) > 3 * len(floods.PROMPTS) + len(floods.TEMPLATES)
    assert [line for line in map(json.loads, lines) if not line[1]] == []


def assert_named(name, function, *arguments, **options):
    with pytest.raises(ArgumentError, match=name) as caught:
        function(*arguments, **options)
    assert caught.value.argument == name
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("value", NOT_SMALL, ids=map(str, range(len(NOT_SMALL))))
def test_a_number_out_of_range_is_named(toy, toy_bundle, value):
    generator, bundle = toy("partial", "tree"), toy_bundle("partial", "tree")
    for name in [*FRACTIONS.split(), "depth", "logprobs", "mode", "deterministic", "parse_special"]:
        assert_named(name, generator.stream, "Hi", **{name: value})
    assert_named("guesses", generator.stream, "Hi", mode="ssd", guesses=value)
    assert_named("stop", generator.stream, "Hi", stop=[[value]])
    assert_named("prompt", generator.stream, [1, value])
    assert_named("tokens", generator.logits, "Hi", [value])
    assert_named("parents", generator.logits, "Hi", [1], [value])
    assert_named("role", generator.logits, "Hi", role=value)
    assert_named("threads", Generator, bundle, value)
    assert_named("devices", Generator, bundle, devices={"target": value})
    assert_named("devices", Generator, bundle, devices={value: value})
    assert_named("drain_seconds", Settings, "toy", drain_seconds=value)
    assert_named("top_p", Settings, "toy", defaults={"top_p": value})
    if not isinstance(value, str):
        assert_named("draft_device", Generator, bundle, draft_device=value)


@pytest.mark.parametrize("value", [-(10**5000), math.nan, "1"], ids=["huge", "nan", "text"])
def test_a_count_must_be_whole_and_not_negative(toy, value):
    generator = toy("partial", "tree")
    for name in ("max_tokens", "top_k"):
        assert_named(name, generator.stream, "Hi", **{name: value})
    for name in ("max_queue", "max_body_bytes"):
        assert_named(name, Settings, "toy", **{name: value})
    assert_named("most_waiting", generator.reserve, value)
    assert_named("max_tokens", Conversation(generator).ask, "Hi", value)


def test_other_numbers_that_no_type_holds_are_named(toy, toy_bundle):
    generator = toy("partial", "tree")
    assert_named("temperature", generator.stream, "Hi", temperature=Fraction(10**400, 3))
    assert_named("tokens", generator.tokenizer.decode, [10**400])
    for device in ("9" * 30, "cuda:" + "9" * 30, "cpu:0-" + "9" * 30, "cpu:0-2000000000"):
        with pytest.raises(ValueError, match="draft_device"):
            Generator(toy_bundle("partial", "tree"), draft_device=device)


def test_a_huge_count_that_means_no_limit_is_accepted(toy):
    generator, huge = toy("partial", "tree"), 10**400
    result = generator.generate([5] * 189, max_tokens=huge, top_k=huge, seed=huge)
    assert len(result.tokens) == 3


def test_a_history_past_the_context_is_forgotten_and_not_refused(toy):
    conversation = Conversation(toy("partial", "tree"))
    conversation.record(conversation.ask("Hi"), "word " * 20_000, [])
    turn = conversation.ask("More")
    assert (turn.forgotten, len(turn.messages)) == (1, 1)


def test_messages_spell_special_tokens_only_with_the_option(toy):
    generator, chat = toy("partial", "tree"), [{"role": "user", "content": "a</s>b"}]
    answers = []
    for parse_special in (None, True):
        tokens = generator.tokenizer.encode(chat, parse_special=bool(parse_special))
        answers.append(generator.generate(iter(chat), max_tokens=8, parse_special=parse_special))
        assert answers[-1].tokens == generator.generate(tokens, max_tokens=8).tokens
    assert answers[0].tokens != answers[1].tokens
