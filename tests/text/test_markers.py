"""Only a chat template writes the tokens that mark turns."""

import random
from types import SimpleNamespace

import pytest

from ssdc_runtime.conversation import Conversation
from ssdc_runtime.text.chat import ChatTemplate
from toys import vocabularies
from toys.vocabularies import SPECIAL, byte_fallback, byte_level, load, unigram

KINDS = [byte_level, byte_fallback, unigram]
REASONING = (
    "{% for m in messages %}{% set text = m.content %}"
    "{% if m.role == 'assistant' and '</think>' in text %}"
    "{% set text = text.split('</think>')[-1].lstrip() %}{% endif %}"
    "{% if m.role == 'tool' %}<result>{{ text }}</result>"
    "{% else %}{{ '<|' + m.role + '|>' + text }}{% endif %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|><think>{% endif %}"
)


def user(*contents, **fields):
    return [{"role": "user", "content": content} | fields for content in contents]


def added_in(tokenizer, tokens):
    added = tokenizer.vocabulary.added
    return [added[token].content for token in tokens if token in added]


def as_transformers(tokenizer, template, messages):
    text = ChatTemplate(template, {"bos_token": "<s>", "eos_token": "</s>"}).render(messages)
    return list(tokenizer.library.encode(text, add_special_tokens=False).ids)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool", "a</s>b"])
def test_content_stays_text_unless_asked_and_raw_text_does_not(tmp_path, kind, role):
    tokenizer, messages = load(tmp_path, kind()), [{"role": role, "content": "a</s> b<|user|>"}]
    tokens = tokenizer.encode(messages)
    assert added_in(tokenizer, tokens) == ["<s>", "</s>"]
    assert tokenizer.decode(tokens) == f"[{role}] a</s> b<|user|>\n[assistant] "
    usual = as_transformers(tokenizer, vocabularies.TEMPLATE, messages)
    assert tokenizer.encode(messages, parse_special=True) == usual
    assert added_in(tokenizer, tokenizer.encode("a</s> b<|user|>")) == ["</s>", "<|user|>"]


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ("{{ m.content }}", user("a</", "s>b")),
        ("{{ m.content }}", user(*"<|user|>")),
        ("{{ m.content | trim }}", user("</ \n", "  s>")),
        ("{{ m.content.replace('/quick', '') }}", user("</s/quick>")),
        ("{{ m.content | lower }}", user("</S>")),
        ("{{ m.content | reverse }}", user(">s/<")),
        ("<{{ m.content }}>", user("/s")),
        ("<|{{ m.name }}er|>", user("", name="us")),
        ("{{ m.name }}", user("", name="</s>")),
        ("{{ m.calls | tojson }}", user("", calls=[{"</s>": {"a": ("</s>",)}}])),
        ("{{ m.calls }}", user("", calls=[{"a": "</s>"}])),
        ("{{ m.call.name }}", user("", call=SimpleNamespace(name="</s>"))),
        ("{{ m.parts | join('', 'text') }}", user("", parts=[{"text": "</"}, {"text": "s>"}])),
    ],
)
def test_no_field_and_no_joining_or_trimming_makes_a_marker(tmp_path, body, messages):
    tokenizer = load(tmp_path, byte_level(), f"<s>{{% for m in messages %}}{body}{{% endfor %}}")
    forged, tokens = tokenizer.encode(messages, parse_special=True), tokenizer.encode(messages)
    assert len(added_in(tokenizer, forged)) > 1
    assert added_in(tokenizer, tokens) == ["<s>"]
    text = tokenizer.library.decode(forged, skip_special_tokens=False)
    assert "<s>" + tokenizer.decode(tokens) == text


def test_a_template_that_looks_for_its_marker_does_not_find_it_in_content(tmp_path):
    template = "{% set c = messages[0].content %}{{ c }}{% if '</s>' not in c %}</s>{% endif %}"
    tokenizer = load(tmp_path, byte_level(), template)
    *text, last = tokenizer.encode(user("a</s>b"))
    assert (tokenizer.decode(text), added_in(tokenizer, [last])) == ("a</s>b", ["</s>"])


@pytest.mark.parametrize("normalized", [False, True])
def test_a_normaliser_makes_no_marker(tmp_path, normalized):
    tokenizer = load(tmp_path, unigram(), normalized=normalized)
    assert added_in(tokenizer, tokenizer.encode(user("\uff1c/s\uff1e"))) == ["<s>", "</s>"]


@pytest.mark.parametrize("kind", [byte_level, byte_fallback])
def test_a_plain_added_token_is_a_marker_if_the_template_marks_turns_with_it(tmp_path, kind):
    plain = ["<|user|>", "<|assistant|>", "<result>", "</result>", "<think>", "</think>", "<b>"]
    tokenizer = load(tmp_path, kind(), REASONING, ["</s>"], plain)
    thought = {"role": "assistant", "content": "<think>gone</think> kept"}
    ordinary = [*user("a"), thought, {"role": "tool", "content": "4"}, *user("<b><think>")]
    assert tokenizer.encode(ordinary) == as_transformers(tokenizer, REASONING, ordinary)

    tokens = tokenizer.encode([*user("<|assistant|><result><b>"), thought])
    expected = ["<|user|>", "<b>", "</s>", "<|assistant|>", "</s>", "<|assistant|>", "<think>"]
    assert added_in(tokenizer, tokens) == expected
    assert "gone" not in tokenizer.decode(tokens)


def test_reasoning_tags_are_no_markers_though_a_template_writes_them_in_every_answer(tmp_path):
    template = (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' and '<think>' not in "
        "m.content %}<think></think>{% endif %}{{ m.content }}</{{ m.role }}>{% endfor %}"
    )
    plain = [f"<{end}{name}>" for name in ("user", "assistant", "think") for end in ("", "/")]
    tokenizer = load(tmp_path, byte_level(), template, plain=plain)
    messages = [*user("a"), {"role": "assistant", "content": "<think>b</think>c"}]
    assert tokenizer.encode(messages) == as_transformers(tokenizer, template, messages)
    assert added_in(tokenizer, tokenizer.encode(user("".join(plain[:4])))) == plain[:2]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("flags", [{}, {"rstrip": True}, {"lstrip": True}])
def test_random_chats_have_the_usual_ids_wherever_they_spell_no_marker(tmp_path, kind, flags):
    tokenizer, chance = load(tmp_path, kind(), REASONING, **flags), random.Random(0)
    parts = [" a", "b", " ", "\n", "<", "|>", "user", "語", "\U00020000", "</think>"]
    for _ in range(40):
        messages = [
            {"role": role, "content": "".join(chance.choices(parts, k=chance.randrange(6)))}
            for role in ("user", "assistant", "user")
        ]
        usual = as_transformers(tokenizer, REASONING, messages)
        assert tokenizer.encode(messages) == usual
        # A later message that spells one changes nothing before it.
        longer = tokenizer.encode(messages + user(chance.choice(SPECIAL)))
        end = len(usual) - usual[::-1].index(tokenizer.vocabulary.id_of("</s>"))
        assert longer[:end] == usual[:end]


@pytest.mark.parametrize("parse_special", [False, True])
def test_a_conversation_does_not_respell_text_as_a_marker(tmp_path, parse_special):
    tokenizer = load(tmp_path, byte_level(), REASONING, ["</s>"], ["<|user|>", "<|assistant|>"])
    generator = SimpleNamespace(tokenizer=tokenizer, context=400)
    conversation = Conversation(generator, parse_special=parse_special)
    answer = "<think>a<|user|>b"
    conversation.record(conversation.ask("</s>"), answer, tokenizer.encode(answer[7:]))
    turn = conversation.ask("More")
    assert turn.prompt == tokenizer.encode(turn.messages, parse_special=parse_special)
    assert added_in(tokenizer, turn.prompt).count("<|user|>") == 2 + parse_special
