"""The C++ library's text equals Python's, or else it is refused. These tests need no SDK."""

import json
import random
import time
import unicodedata
from itertools import islice

import pytest

import ssdc
from ssdc.text import pattern, samples
from ssdc.text.packing import UnsupportedError
from ssdc_runtime import BundleError, names
from ssdc_runtime._core import TextTables
from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.tokenizer import ChatTokens
from toys import checkpoints, text, vocabularies

NAMES = [*vocabularies.SPECIAL, "<think>", "</think>", "/quick"]


def both(folder, document, template=text.TEMPLATE, context=2**20, **flags):
    python, tables, notes = text.compiled(folder, document, template, **flags)
    assert notes == []
    return python, TextTables(tables, context)


def outcome(function, *arguments, **settings):
    try:
        return function(*arguments, **settings)
    except ArgumentError as error:
        return str(error)


def turns(chat):
    return [(message["role"], message["content"]) for message in chat]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        *((kind, {}) for kind in text.KINDS),
        ("llama2", {"normalized": True}),
        ("llama2", {"rstrip": True}),
        ("mistral", {"lstrip": True, "rstrip": True}),
    ],
)
def test_texts_and_chats_get_pythons_ids(tmp_path, kind, flags):
    python, cpp = both(tmp_path, text.KINDS[kind](), **flags)
    for given in islice(samples.texts(NAMES, seed=2), 1000):
        tokens = python.encode(given)
        assert cpp.encode(given) == tokens, ascii(given)
        assert cpp.decode(tokens) == python.decode(tokens)
    for number, chat in enumerate(islice(samples.chats(NAMES, seed=2), 40)):
        expected = outcome(python.encode, chat, parse_special=number < 5)
        assert outcome(cpp.encode_chat, turns(chat), number < 5) == expected, ascii(chat)


def test_marks_are_ordered_and_composed_as_in_python(tmp_path):
    python, cpp = both(tmp_path, text.KINDS["qwen"]())
    letters = [*map(chr, range(0xD800)), *map(chr, range(0xE000, 0x30000))]
    marks = [*filter(unicodedata.combining, letters)]
    wholes = [each for each in letters if not unicodedata.is_normalized("NFD", each)]
    chance = random.Random(0)
    for whole in wholes[:1000] + wholes[1000:-2000:50] + wholes[-2000:]:
        parts = [*unicodedata.normalize("NFD", whole), *chance.choices(marks, k=2)]
        given = f"{whole} {''.join(parts)} {parts[0]}{''.join(parts[:0:-1])} {whole}\u11a8"
        assert cpp.encode(given) == python.encode(given), ascii(given)


@pytest.mark.parametrize("kind", ["llama3", "mistral", "gemma"])
def test_any_tokens_stream_in_pythons_pieces(tmp_path, kind):
    python, cpp = both(tmp_path, text.KINDS[kind]())
    chance, texts = random.Random(0), samples.texts(NAMES)
    for _ in range(300):
        before = chance.choice([ChatTokens(), python.encode(next(texts))[:-1]])
        tokens = python.encode(next(texts))[chance.randrange(2) :]
        tokens += chance.choices(range(910), k=chance.choice([0, 2, 40]))
        whole = python.decode(tokens) + next(texts)
        starts = chance.choices(range(len(whole)), k=chance.randrange(3))
        stops = [whole[start : start + chance.randint(1, 4)] for start in starts]
        least = chance.choice([0, 0, 1, 5])
        answer, expected = python.answer(before, stops, min_tokens=least), []
        for token in tokens:
            if not answer.stopped:
                answer.add(token)
                expected.append(answer.take())
        answer.finish()
        assert cpp.pieces(before, tokens, stops, least) == [*expected, answer.take()]


@pytest.mark.parametrize(
    ("body", "contents"),
    [
        ("{{ m.content }}", ["a</s>b", "<|user|>"]),
        ("{{ m.content }}", ["a</", "s>b"]),
        ("{{ m.content | trim }}", ["</ \n", "  s>"]),
        ("{{ m.content.replace('/quick', '') }}", ["</s/quick>"]),
        ("<{{ m.content }}>", ["/s"]),
    ],
)
def test_content_stays_text(tmp_path, body, contents):
    template = f"<s>{{% for m in messages %}}{body}{{% endfor %}}"
    python, cpp = both(tmp_path, vocabularies.byte_level(), template)
    chat = [("user", content) for content in contents]
    special = python.vocabulary.added
    assert sum(token in special for token in cpp.encode_chat(chat)) == 1
    assert sum(token in special for token in cpp.encode_chat(chat, parse_special=True)) > 1


def any_pattern(chance, depth=0):
    def part():
        if depth < 2 and chance.random() < 0.25:
            opening = chance.choice(["(", "(?:", "(?i:", "(?=", "(?!"])
            end = chance.choice([")", ")?"]) if opening[-1] not in "=!" else ")"
            return opening + any_pattern(chance, depth + 1) + end
        return chance.choice(letters) + chance.choice(["", "?", "*", "+", "{2}", "{1,3}", "{2,}"])

    letters = ["e", " ", ".", r"\s", r"\S", r"\p{L}", r"\p{N}", r"[^\s\p{L}\p{N}]"]
    # Each choice takes a character, as every published pattern's does.
    choices = [chance.choice(letters) + part() + part() for _ in range(chance.randint(1, 3))]
    return "|".join(choices)


def test_random_patterns_split_as_in_python(tmp_path):
    chance = random.Random(0)
    for behaviour in ("Isolated", "Removed", "MergedWithPrevious", "MergedWithNext"):
        for invert in (False, True):
            step = text.split(any_pattern(chance), behaviour, invert)
            python, cpp = both(tmp_path, text.byte_level(step), template=None)
            for given in islice(samples.texts([], seed=2), 100):
                assert cpp.encode(given) == python.encode(given), (step, ascii(given))


@pytest.mark.parametrize("source", ["a+?", "a++", "(ab)+", "^a", r"\ba", "(?<=a)b", "[[:alpha:]]"])
def test_a_pattern_that_has_no_program_is_refused(source):
    with pytest.raises(UnsupportedError, match="a regular expression with"):
        pattern.regular(source)


def any_expression(chance, depth):
    leaves = ["0", "1", "2", "-3", "true", "none", "''", "' a,B '", "'語,é'", "','", "absent"]
    leaves += ["[1, 'a']", "['a', 'b']", "{'a': 1}", "messages", "messages[0]", "'role'"]
    leaves += ["'07'", "'07' | int"]
    forms = [f"# {sign} #" for sign in ("+", "-", "*", "//", "%", "~", "==", "!=", "<", ">=")]
    forms += ["# in #", "# not in #", "# and #", "# or #", "not #", "# if # else #", "# if #"]
    forms += ["#[#]", "#[#:#]", "#[::#]", "#[#:#:-1]", "#.role", "#.a", "range(#, #) | list"]
    forms += [f"# is {test}" for test in ("defined", "none", "string", "mapping", "iterable")]
    forms += [f"# is {test}" for test in ("sequence", "number", "boolean", "true", "eq(#)")]
    forms += [f"# | {name}" for name in ("trim", "length", "string", "list", "first", "last")]
    forms += [f"# | {name}" for name in ("join(#)", "default(#)", "default(#, #)", "tojson", "int")]
    forms += [f"# | {name}" for name in ("upper", "capitalize", "replace(#, #)", "trim(#)")]
    forms += [f"#.{name}" for name in ("strip()", "rstrip(#)", "split(#)", "split(#, #)", "get(#)")]
    forms += ["#.endswith(#)", "#.replace(#, #, #)", "# | selectattr(#, 'eq', #) | list | length"]
    if not depth:
        return f"({chance.choice(leaves)})"
    first, *rests = chance.choice(forms).split("#")
    parts = (any_expression(chance, chance.randrange(depth)) + rest for rest in rests)
    return f"({first}{''.join(parts)})"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_random_expression_has_pythons_value_or_is_refused(tmp_path):
    chance = random.Random(0)
    expressions = [any_expression(chance, chance.randint(1, 3)) for _ in range(400)]
    cases = [
        f"{{% if n == '{n}' %}}{{{{ {each} }}}}{{% endif %}}" for n, each in enumerate(expressions)
    ]
    template = "{% set n = messages[0].content %}=" + "".join(cases)
    python, cpp = both(tmp_path, vocabularies.byte_level(), template)
    agreed = 0
    for number, expression in enumerate(expressions):
        chat = [{"role": "user", "content": str(number)}]
        if not isinstance(ours := outcome(cpp.encode_chat, turns(chat), True), str):
            assert ours == outcome(python.encode, chat, parse_special=True), expression
            agreed += 1
    assert agreed > 100


def test_a_template_tells_the_time(tmp_path):
    _, cpp = both(tmp_path, vocabularies.byte_level(), "{{ strftime_now('%d %b %Y') }}")
    before = time.strftime("%d %b %Y")
    assert cpp.decode(cpp.encode_chat([("user", "")])) in (before, time.strftime("%d %b %Y"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{{ raise_exception('no b') }}", "chat template failed: no b"),
        ("{{ 'b' | center(9) }}", "chat template uses the filter center"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "long"),
        ("{{ again() }}", "nests too deeply"),
        ("{{ twice('ab') }}", "makes more than its limit"),
    ],
)
def test_a_chat_that_cannot_be_rendered_is_refused_with_the_cause(tmp_path, body, message):
    template = (
        "{% macro again() %}{{ again() }}{% endmacro %}"
        "{% macro twice(a) %}{{ twice(a + a) }}{% endmacro %}"
        f"a{{% if messages[0].role == 'b' %}}{body}{{% endif %}}"
    )
    _, cpp = both(tmp_path, vocabularies.byte_level(), template, context=100)
    with pytest.raises(ArgumentError, match=message):
        cpp.encode_chat([("b", "")])
    assert cpp.decode(cpp.encode_chat([("user", "")])) == "a"


def test_a_prompt_that_cannot_fit_is_refused(tmp_path):
    _, cpp = both(tmp_path, text.KINDS["llama3"](), context=100)
    for encode, prompt in [
        (cpp.encode, "\x7f" * 100),
        (cpp.encode, "a b" * 10**6),
        (cpp.encode, " " * 10**7),
        (cpp.encode_chat, [("user", "a b" * 10**4)]),
        (cpp.encode_chat, [("user", "")] * 5000),
    ]:
        with pytest.raises(ArgumentError, match="no room in a context of 100") as caught:
            encode(prompt)
        assert caught.value.kind == "context_length"
    assert len(cpp.encode("\x7f" * 99)) == 99


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (vocabularies.unigram, "its tokenizer has the model Unigram"),
        (lambda: text.byte_level(normalizer={"type": "NFKC"}), "the normaliser NFKC"),
        (lambda: text.byte_level(text.split("a*")), "gives other ids than Python for the text"),
    ],
)
def test_another_tokenizer_is_refused_with_the_reason(tmp_path, document, reason):
    _, tables, (note,) = text.compiled(tmp_path, document())
    assert reason in note
    with pytest.raises(BundleError, match=f"takes only ids, because .*{reason}"):
        TextTables(tables, 100)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (None, "no chat template"),
        ("{% if %}", "no chats: Expected an expression"),
        ("{{ messages | pprint }}", "no chats: .* uses the filter pprint"),
        ("{{ [1] == (1,) }}", "no chats: .* other ids than Python for the chat"),
    ],
)
def test_another_template_leaves_raw_prompts(tmp_path, template, reason):
    python, tables, notes = text.compiled(tmp_path, vocabularies.byte_level(), template)
    assert len(notes) == bool(template)
    cpp = TextTables(tables, 100)
    with pytest.raises(ArgumentError, match=reason):
        cpp.encode_chat([("user", "Hi")])
    assert cpp.encode("Hi") == python.encode("Hi")


def test_a_build_lists_its_tables_and_makes_them_again_for_a_new_template(tmp_path, target):
    recipe, bundle = checkpoints.write_recipe(tmp_path, target), tmp_path / "bundle"
    for template in ("one", "two"):
        checkpoints.edit_json(tmp_path / "target/tokenizer_config.json", chat_template=template)
        manifest = json.loads((ssdc.build(recipe, bundle) / "manifest.json").read_text())
        assert names.TEXT_TABLES in manifest["checksums"]
        cpp = TextTables((bundle / names.TEXT_TABLES).read_bytes(), 100)
        assert cpp.decode(cpp.encode_chat([("user", "Hi")])) == template
        assert cpp.encode("Hi")[0] == 256  # the start token
        (bundle / "manifest.json").unlink()  # so that only their name shows the tables to be ours
