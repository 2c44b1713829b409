"""Reasoning, and a chat template's variables."""

import random

import pytest

from ssdc_runtime import ArgumentError
from ssdc_runtime.text.formats import CALL_FORMATS, REASONING_FORMATS
from ssdc_runtime.text.splitter import Layout, Splitter
from toys import templates

HI = [{"role": "user", "content": "Hi"}]
THOUGHT = "<think>\nHm é\n</think>\n\n"
CALL = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
QUIET = {"template_kwargs": {"enable_thinking": False}}


def parts(generator, prompt=HI, **options):
    result = generator.generate(prompt, **options)
    return result.reasoning, result.text


@pytest.mark.parametrize("tags", ["spelt", "added", "special"])
def test_reasoning_is_split_on_request_and_a_constraint_begins_after_it(speaker, say, tags):
    generator = speaker(templates.THINKING, tags)
    say(generator, f"{THOUGHT}42")
    assert parts(generator, split_reasoning=True) == ("Hm é", "42")
    assert parts(generator, regex="[0-9]+") == ("Hm é", "42")
    assert parts(generator, tools=[{"name": "f"}]) == ("Hm é", "42")
    assert parts(generator) == (None, "\nHm é\n\n\n42" if tags == "special" else f"{THOUGHT}42")
    for options in ({"regex": "[a-z]+"}, {"regex": "[0-9]+"} | QUIET):
        with pytest.raises(ArgumentError, match="the mask allows no token"):
            generator.generate(HI, **options)
    say(generator, "42")
    assert parts(generator, regex="[0-9]+") == (None, "42")


def test_a_prompt_may_have_opened_the_reasoning(speaker, say):
    generator = speaker(templates.ALWAYS_THINKING, "added")
    say(generator, f"No {CALL} yet</think>\n\n{CALL}")
    result = generator.generate(HI, tools=[{"name": "f"}], tool_choice="required")
    assert (result.reasoning, result.text, len(result.tool_calls)) == (f"No {CALL} yet", "", 1)
    assert parts(generator, split_reasoning=True, max_tokens=2) == ("No", "")


def test_a_tag_in_a_users_message_opens_nothing(speaker, say):
    generator = speaker(templates.THINKING, "added")
    say(generator, "42")
    chat = [{"role": "user", "content": "<think>"}]
    assert parts(generator, chat, split_reasoning=True) == (None, "42")


def test_a_model_that_knows_no_reasoning_cannot_escape_into_some(speaker, say):
    generator = speaker(templates.CALLING["default"], "spelt")
    say(generator, f"{THOUGHT}42")
    assert parts(generator, split_reasoning=True) == ("Hm é", "42")
    with pytest.raises(ArgumentError, match="the mask allows no token"):
        generator.generate(HI, regex="[0-9]+")


def test_an_answer_may_continue_the_last_message(speaker, say):
    generator = speaker(templates.THINKING, "added")
    say(generator, "m</think> Yes")
    chat = [*HI, {"role": "assistant", "content": "<think>H"}]
    stream = generator.stream(chat, continue_final_message=True, split_reasoning=True)
    assert generator.tokenizer.decode(stream.prompt) == "[user]Hi[assistant]<think>H"
    assert (stream.result().reasoning, stream.result().text) == ("m", "Yes")


def test_a_templates_variables_are_checked(speaker):
    generator = speaker(templates.THINKING, "added")
    prompt = generator.tokenizer.decode(generator.stream(HI, **QUIET).prompt)
    assert prompt.endswith("[assistant]<think>\n\n</think>\n\n")
    for given, variables in ((HI, {"messages": []}), (HI, ["a"]), ("Hi", {"a": 1})):
        with pytest.raises(ArgumentError, match="template_kwargs") as caught:
            generator.stream(given, template_kwargs=variables)
        assert caught.value.argument == "template_kwargs"


def test_the_parts_do_not_depend_on_how_the_text_arrives():
    calls, chance = CALL_FORMATS["qwen"], random.Random(0)
    layout = Layout(REASONING_FORMATS[0], calls=calls, openings=calls.openings)
    words = [" ", "\n", "a", "<", "</think", "<tool_", "<think"]
    arguments = '{"a": {"\\\\": "\\"}"}}'
    for _ in range(300):
        thought, text = ("".join(chance.choices(words, k=chance.randrange(5))) for _ in range(2))
        rest = f" <think>{thought}</think>{text}{CALL.replace('{}', arguments)}"
        splitter, found = (
            Splitter(layout),
            dict.fromkeys(("reasoning", "text", "call", "arguments"), ""),
        )
        while rest:
            size = chance.randint(1, 9)
            piece, rest = rest[:size], rest[size:]
            for delta in splitter.add(piece, is_last=not rest):
                found[delta.kind] += delta.text
        assert list(found.values()) == [thought.strip(), text.strip(), "f", arguments]
