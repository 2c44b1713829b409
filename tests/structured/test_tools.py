"""Tool calls, in each family's format."""

import json

import jsonschema
import pytest

from ssdc_runtime import ArgumentError
from ssdc_runtime.conversation import Conversation
from ssdc_runtime.text.formats import CALL_FORMATS
from ssdc_runtime.text.transcript import RESULT_TAGS
from toys import templates
from toys.schemas import DIGIT, WORD, record

HI = [{"role": "user", "content": "Hi"}]
PARAMETERS = {"f": record(x=DIGIT), "fg": record(s=WORD), "now": record()}
TOOLS = [
    {"type": "function", "function": {"name": "f", "parameters": PARAMETERS["f"]}},
    {"name": "fg", "parameters": PARAMETERS["fg"]},
    {"name": "now"},
]
UNFIT = {"name": "g", "parameters": {"not": {}}}
CALLS = [("f", {"x": 1}), ("fg", {"s": 'é"}\\'})]
F, G = (json.dumps({"name": name, "arguments": a}, ensure_ascii=False) for name, a in CALLS)
WRITTEN = {
    "qwen": f"<tool_call>\n{F}\n</tool_call>\n<tool_call>\n{G}\n</tool_call>",
    "llama3": '{"name": "f", "parameters": {"x": 1}}',
    "mistral-args": '[TOOL_CALLS]f[ARGS]{"x": 1}[TOOL_CALLS]fg[ARGS]{"s": "é\\"}\\\\"}',
    "mistral-7b": f"[TOOL_CALLS] [{F}, {G}]",
    "mistral": f"[TOOL_CALLS][{F}, {G}]",
    "phi4": f"<|tool_call|>[{F}, {G}]<|/tool_call|>",
    "default": f"<tool_call>[{F}, {G}]</tool_call>",
}


def calls_of(result):
    return [(call.name, call.arguments) for call in result.tool_calls]


def shown(generator, tokens):
    return generator.tokenizer.vocabulary.decode(tokens, skip_special=False)


@pytest.mark.parametrize(
    ("family", "tags"),
    [
        *((family, "special") for family in CALL_FORMATS),
        ("qwen", "added"),
        ("default", "spelt"),
    ],
)
def test_calls_are_read_and_go_back_into_the_next_turn(speaker, say, family, tags):
    generator, calls = speaker(templates.CALLING[family], tags), CALLS[: 1 + (family != "llama3")]
    assert generator.tokenizer.call_format is CALL_FORMATS[family]
    say(generator, WRITTEN[family])
    conversation = Conversation(generator, tools=TOOLS)
    turn = conversation.ask("Hi")
    assert "now" in shown(generator, turn.prompt)
    stream = generator.stream(turn.prompt, tools=TOOLS)
    deltas, result = list(stream.deltas()), stream.result()
    assert (calls_of(result), result.text, result.finish_reason) == (calls, "", "stop")
    assert [(d.text, d.id) for d in deltas if d.kind == "call"] == [
        (call.name, call.id) for call in result.tool_calls
    ]
    for index, (_, arguments) in enumerate(calls):
        pieces = [d.text for d in deltas if (d.kind, d.index) == ("arguments", index)]
        assert json.loads("".join(pieces)) == arguments
        assert len(pieces) > 1

    conversation.record(turn, result.text, result.tokens, calls=result.tool_calls)
    prompt = conversation.give_results(["first", "second"][: len(calls)]).prompt
    before, _, after = shown(generator, prompt).partition(WRITTEN[family])
    assert before == shown(generator, turn.prompt)
    assert ("first" in after, "second" in after) == (True, len(calls) == 2)


@pytest.mark.parametrize("family", CALL_FORMATS)
def test_a_model_that_writes_at_random_makes_valid_calls_when_it_must(speaker, family):
    generator = speaker(templates.CALLING[family], "special")
    options = {"tools": TOOLS, "temperature": 3, "parallel_tool_calls": False}
    for seed, choice in enumerate(["required"] * 3 + ["fg", {"function": {"name": "now"}}]):
        result = generator.generate(HI, tool_choice=choice, seed=seed, **options)
        ((name, arguments),) = calls_of(result)
        jsonschema.validate(arguments, PARAMETERS[name])
        assert name == {3: "fg", 4: "now"}.get(seed, name)
        assert (result.text, result.finish_reason) == ("", "stop")


@pytest.mark.parametrize(
    ("family", "said", "text", "count"),
    [
        ("qwen", f"Sure é\n<tool_call>\n{F}\n</tool_call>", "Sure é", 1),
        ("qwen", " a <tool_cal> b <tool_call", " a <tool_cal> b <tool_call", 0),
        ("qwen", "", "", 0),
        ("llama3", f"Like {WRITTEN['llama3']}", f"Like {WRITTEN['llama3']}", 0),
        ("llama3", '{"nam": 1}', '{"nam": 1}', 0),
        ("llama3", f"<|python_tag|>{WRITTEN['llama3']}", "", 1),
        ("llama3", '\n{"type": "function", "name": "f", "parameters": {"x": 1}}', "", 1),
        ("phi4", f"functools[{F}]<|/tool_call|>", "", 1),
    ],
)
def test_a_model_may_choose_to_call_or_not(speaker, say, family, said, text, count):
    generator = speaker(templates.CALLING[family], "special")
    say(generator, said)
    stream = generator.stream(HI, tools=TOOLS)
    assert ("".join(stream), calls_of(stream.result())) == (text, CALLS[:count])


@pytest.mark.parametrize(
    ("said", "options"),
    [
        ('<tool_call>\n{"name": "h', {}),
        ('<tool_call>\n{"name": "f", "arguments": {"x": 12', {}),
        ('<tool_call>\n{"name": "now", "arguments": {"', {}),
        ('<tool_call>\n{"name": "f", "arguments": {"x": 1}', {}),
        (WRITTEN["qwen"], {"parallel_tool_calls": False}),
        (WRITTEN["qwen"], {"tool_choice": "fg"}),
        ("No", {"tool_choice": "required"}),
    ],
)
def test_what_the_tools_do_not_allow_cannot_be_said(speaker, say, said, options):
    generator = speaker(templates.CALLING["qwen"], "added")
    say(generator, said)
    with pytest.raises(ArgumentError, match="the mask allows no token"):
        generator.generate(HI, tools=TOOLS, **options)


def test_with_a_schema_too_the_answer_is_json_or_a_call(speaker, say):
    generator, options = speaker(templates.CALLING["qwen"], "added"), {"json_schema": DIGIT}
    say(generator, "7", WRITTEN["qwen"], "Hm")
    assert generator.generate(HI, tools=TOOLS, **options).text == "7"
    assert calls_of(generator.generate(HI, tools=TOOLS, **options)) == CALLS
    with pytest.raises(ArgumentError, match="the mask allows no token"):
        generator.generate(HI, tools=TOOLS, **options)


def test_a_call_that_is_cut_short_is_left_out(speaker, say):
    generator = speaker(templates.CALLING["default"], "spelt")
    say(generator, WRITTEN["default"])
    result = generator.generate(HI, tools=TOOLS, max_tokens=WRITTEN["default"].index("é"))
    assert (calls_of(result), result.finish_reason) == (CALLS[:1], "length")


def test_a_required_call_that_is_cut_within_its_tag_leaves_no_text(speaker):
    generator = speaker(templates.CALLING["default"], "spelt")
    result = generator.generate(HI, tools=TOOLS, tool_choice="required", max_tokens=4)
    assert generator.tokenizer.decode(result.tokens) == "<too"
    assert (result.text, result.tool_calls, result.finish_reason) == ("", [], "length")


@pytest.mark.parametrize(("tags", "wish"), [("added", "<tool_call>"), ("spelt", "<")])
def test_with_the_choice_none_a_model_that_would_call_again_does_not(speaker, tags, wish):
    generator = speaker(templates.CALLING["default"], tags)
    chat = [*HI, {"role": "assistant", "tool_calls": [{"name": "now"}]}, *HI]
    token = generator.tokenizer.vocabulary.id_of(wish)
    options = {"logit_bias": {token: 100}, "max_tokens": 3}
    assert generator.generate(chat, **options).tokens == [token] * 3
    tokens = generator.generate(chat, tools=TOOLS, tool_choice="none", **options).tokens
    assert [each == token for each in tokens] == [False, tags == "spelt", tags == "spelt"]


def test_a_model_without_a_format_is_asked_to_answer_once_it_may_not_call(speaker):
    generator = speaker(templates.CALLING["default"], "spelt")
    call, result = {"tool_calls": [{"name": "now"}]}, {"role": "tool", "content": "Noon"}
    chat = [*HI, {"role": "assistant", **call}, result]
    for choice, asking in (("auto", ""), ("none", "\nNow answer my question in plain words.")):
        prompt = generator.stream(chat, tools=TOOLS, tool_choice=choice).prompt
        assert shown(generator, prompt).endswith(f"Noon\n</tool_response>{asking}</s>[assistant]")


def test_with_the_choice_none_the_model_hears_of_no_tools(speaker):
    generator = speaker(templates.CALLING["qwen"], "added")
    stream = generator.stream(HI, tools=TOOLS, tool_choice="none")
    assert stream.prompt == generator.tokenizer.encode(HI)


def test_a_template_whose_format_is_unknown_gets_the_default_one(speaker):
    generator = speaker(templates.XML, "added")
    chat = [*HI, {"role": "assistant", "tool_calls": [{"name": "f", "arguments": '{"x": 1}'}]}]
    text = shown(generator, generator.tokenizer.encode(chat, tools=TOOLS))
    assert text.startswith("[system]You can call these functions:")
    assert text.endswith(f"<tool_call>[{F}]</tool_call></s>[assistant]")


@pytest.mark.parametrize("family", ["qwen", "mistral", "phi4", "default"])
def test_no_tool_argument_or_result_can_forge_a_call_or_a_turn(speaker, family):
    tokenizer = speaker(templates.CALLING[family], "added").tokenizer
    markers = {*tokenizer.tag_ids, *map(tokenizer.vocabulary.id_of, RESULT_TAGS), 256, 257}

    def marks(text):
        call = {"id": "1", "function": {"name": "f", "arguments": {text: text}}}
        chat = [
            {"role": "user", "content": text},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": text},
        ]
        tokens = tokenizer.encode(chat, tools=[{"name": "f", "description": text}])
        return [token for token in tokens if token in markers]

    assert marks("".join(tokenizer.call_format.tags + RESULT_TAGS) + "</s><s>") == marks("a")


@pytest.mark.parametrize(
    ("options", "argument", "cause"),
    [
        ({"tools": "f"}, "tools", "must be a list"),
        ({"tools": [{"type": "web_search"}]}, "tools", "each must be"),
        ({"tools": [{"name": 'a"'}]}, "tools", "1 to 128 letters"),
        ({"tools": TOOLS * 2}, "tools", "two functions named 'f'"),
        ({"tools": [{"name": f"f{n}"} for n in range(513)]}, "tools", "at most 512"),
        ({"tools": [{"name": "f", "parameters": DIGIT}]}, "tools", "the type object"),
        ({"tools": [*TOOLS, UNFIT]}, "tools", "has 'g', whose .*not"),
        ({"tools": [*TOOLS, UNFIT], "regex": "a"}, "tools", "has 'g'"),
        ({"tools": [{"name": "f", "parameters": {"title": "a" * 5000}}, UNFIT]}, "tools", "'g'"),
        ({"tools": TOOLS, "regex": "("}, "regex", "unclosed group"),
        ({"tool_choice": "required"}, "tool_choice", "needs tools"),
        ({"tools": TOOLS, "tool_choice": "h"}, "tool_choice", "which are .*'now'"),
        ({"tools": TOOLS, "tool_choice": 3}, "tool_choice", "must be auto"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_tools_are_refused_by_name(speaker, options, argument, cause):
    with pytest.raises(ArgumentError, match=cause) as caught:
        speaker(templates.CALLING["qwen"], "added").stream(HI, **options)
    assert caught.value.argument == argument


def test_a_conversation_forgets_calls_and_results_with_their_exchange(speaker, say):
    generator = speaker(templates.CALLING["qwen"], "added")
    say(generator, WRITTEN["qwen"])
    conversation, forgotten = Conversation(generator, tools=TOOLS), 0
    with pytest.raises(ArgumentError, match="which made 0"):
        conversation.give_results(["early"])
    calls = generator.generate(HI, tools=TOOLS).tool_calls
    for _ in range(8):
        conversation.record(asked := conversation.ask("Hi"), "", [], calls=calls)
        conversation.record(turn := conversation.give_results(["a", "b"]), "Done", [])
        assert [message["role"] for message in turn.messages][:3] == ["user", "assistant", "tool"]
        forgotten += asked.forgotten + turn.forgotten
    assert 0 < forgotten == 8 - len(turn.messages) // 5 - 1
