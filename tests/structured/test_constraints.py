"""Answers under a JSON Schema, a regular expression or a grammar."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pydantic
import pytest

from ssdc_runtime import ArgumentError, Generator
from ssdc_runtime.constraints.masks import Masks
from toys import checkpoints, reference, vocabularies
from toys.schemas import DIGIT, SCHEMAS, record, some

HI = [{"role": "user", "content": "Hi"}]
END = 257
MODES = [
    {"mode": "plain"},
    {"mode": "sd"},
    {"mode": "sd", "depth": 3},
    {"mode": "ssd", "fallback": "redraft"},
    {"mode": "ssd", "fallback": "lookup", "depth": 2},
]


@pytest.mark.slow
def test_200_sampled_answers_over_20_schemas_are_valid(generator):
    texts = []
    for name, schema in SCHEMAS.items():
        for seed in range(10):
            verify = ("coupled", "rejection")[seed % 2]
            result = generator.generate(
                HI, json_schema=schema, temperature=1.5, seed=seed, verify=verify
            )
            assert (result.finish_reason, result.tokens[-1]) == ("stop", END), name
            checker = jsonschema.Draft202012Validator(
                schema, format_checker=jsonschema.FormatChecker()
            )
            checker.validate(json.loads(result.text))
            texts.append(result.text)
    assert len(texts) == 200
    assert len(set(texts)) > 120


@pytest.mark.parametrize("name", ["emoji", "free strings", "rows", "recursive"])
@pytest.mark.parametrize("options", [{}, {"temperature": 1.2, "top_p": 0.9, "seed": 3}], ids=len)
def test_greedy_and_a_seed_have_one_text_in_every_mode(generator, name, options):
    plain, *others = (
        generator.generate(HI, json_schema=SCHEMAS[name], **options, **mode) for mode in MODES
    )
    assert [other.tokens for other in others] == [plain.tokens] * len(others)
    assert plain.stats.forced == 0 < plain.stats.mask_seconds
    for other in others:
        assert 0 < other.stats.forced <= other.stats.accepted
        assert other.stats.rounds < plain.stats.rounds


@pytest.mark.slow
@pytest.mark.parametrize("verify", ["coupled", "rejection"])
def test_samples_have_the_distribution_of_masked_plain_decoding(generator, model, verify):
    words = [f"{a}-{b}{c}" for a in ("x", "é", "è") for b in "012" for c in ("", "a", "b", "ab")]
    texts = [(*generator.tokenizer.encode(word)[1:], END) for word in words]
    prompt, exact = generator.tokenizer.encode(HI), dict.fromkeys(texts, 1.0)
    for text in texts:
        rows = np.exp(reference.logits(model, [*prompt, *text])[len(prompt) - 1 :] / 2)
        for index, token in enumerate(text):
            allowed = {other[index] for other in texts if other[:index] == text[:index]}
            exact[text] *= rows[index, token] / rows[index, list(allowed)].sum()
    options = {"regex": "[xéè]-[0-2]a?b?", "temperature": 2, "verify": verify}
    samples = [tuple(generator.generate(HI, seed=n, **options).tokens) for n in range(1500)]
    likely = {text: chance for text, chance in exact.items() if chance >= 5 / len(samples)}
    print(f"p = {(p_value := reference.chi_square(samples, likely)):.3f}, over {len(likely)} texts")
    assert set(samples) <= set(texts)
    assert p_value > 1e-3


@pytest.mark.parametrize(
    "pattern", [r"\d{3}-\w{2}", r" (yes|né|a/b)\n", r"^[^\x00-\x7f]{2}$", r'"\\\.', "", "</s>!"]
)
def test_a_regular_expression_matches_the_whole_answer(generator, pattern):
    for seed, prompt in enumerate([HI, "Hi", [5]]):
        result = generator.generate(prompt, regex=pattern, temperature=1, seed=seed)
        assert re.fullmatch(pattern, result.text, re.ASCII)
        assert result.finish_reason == "stop"


@pytest.mark.parametrize(
    ("schema", "beginning"),
    [
        ({"type": "object"}, '{\n"'),
        ({}, '{\n"'),
        ({"type": "array", "items": {"type": ["object", "null"]}, "minItems": 1}, "[\n{"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"type": "object"}}}, '{\n"'),
        ({"type": "object", "properties": {"a": DIGIT}, "required": ["a"]}, '{"a'),
        ({"type": "object", "properties": {"a": DIGIT}, "additionalProperties": False}, '{"a'),
    ],
)
def test_lines_may_break_only_where_a_first_key_is_free(generator, schema, beginning):
    biases = {generator.tokenizer.encode(s)[1]: b for s, b in (("\n", 90), ("{", 60), ('"', 30))}
    result = generator.generate(HI, json_schema=schema, logit_bias=biases, max_tokens=3)
    assert result.text == beginning


def test_a_grammar_may_nest(generator):
    grammar = 'start: sum\nsum: "(" sum "×" sum ")" | DIGIT\nDIGIT: /[0-2]/'  # noqa: RUF001
    results = [generator.generate(HI, grammar=grammar, temperature=3, seed=n) for n in range(12)]
    assert max(len(result.text) for result in results) > 1
    for text in (result.text for result in results):
        while "(" in text:
            text, count = re.subn(r"\([0-2]\xd7[0-2]\)", "0", text)
            assert count
        assert text in ("0", "1", "2")


def test_a_schema_may_be_a_pydantic_class_or_text(generator):
    class Answer(pydantic.BaseModel, extra="forbid"):
        is_right: bool

    text = generator.generate(HI, json_schema=Answer).text
    assert Answer.model_validate_json(text).is_right in (True, False)
    assert generator.generate(HI, json_schema=json.dumps(Answer.model_json_schema())).text == text


def test_the_ends_of_an_answer_give_way_to_its_constraint(generator):
    def text(**options):
        result = generator.generate(HI, **{"regex": "a{1,5}", "logit_bias": {END: 100}} | options)
        return result.text, result.finish_reason

    letter = generator.tokenizer.encode("b")[1]
    assert text() == ("a", "stop")
    assert text(min_tokens=3) == ("aaa", "stop")
    assert text(min_tokens=30) == text(ignore_eos=True) == ("aaaaa", "stop")
    assert text(regex="a{9}", max_tokens=4) == ("aaaa", "length")
    assert text(regex="abc", stop="c") == ("ab", "stop")
    assert text(regex="[ab]c", stop_token_ids=[letter], logit_bias={letter: 100}) == ("ac", "stop")


def nested(levels):
    return some(nested(levels - 1)) if levels else {}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("json_schema", {"type": "array", "uniqueItems": True}, "uniqueItems"),
        ("json_schema", {"not": {"type": "null"}}, '"not"'),
        ("json_schema", {"if": DIGIT, "then": {"const": 1}}, '"if"'),
        ("json_schema", {"type": "text"}, "text"),
        ("json_schema", {"type": "string", "format": "colour"}, "colour"),
        ("json_schema", {"$ref": "#/$defs/missing"}, "missing"),
        ("json_schema", {"$ref": "other.json"}, "other.json"),
        ("json_schema", DIGIT | {"minimum": 10}, "minimum"),
        ("json_schema", {"oneOf": [DIGIT, DIGIT]}, "use anyOf"),
        ("json_schema", {"$ref": "#"}, "no text satisfies it"),
        ("json_schema", False, "nothing satisfies"),
        ("json_schema", nested(70), "64 levels"),
        ("json_schema", "[" * 100_000, "64 levels"),
        ("json_schema", {"enum": ["x" * 1000] * 1100}, "too large"),
        ("json_schema", {"const": {1, 2}}, "not JSON"),
        ("json_schema", {"const": "\ud800"}, "Unicode"),
        ("json_schema", "{", "not valid JSON"),
        ("json_schema", 5, "an object"),
        (
            "json_schema",
            record(**dict.fromkeys(map(str, range(700)), DIGIT)) | {"required": []},
            "optional",
        ),
        ("regex", "(", "unclosed group"),
        ("regex", "(?<=a)b", "look-around"),
        ("regex", "\ud800", "Unicode"),
        ("regex", "a" * 70_000, "at most 65536"),
        ("regex", re.compile("a"), "must be a string"),
        ("grammar", "start: missing", "missing"),
        ("grammar", "start: " + "(" * 30_000, "nest"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_constraint_is_refused_by_name_before_any_token(generator, name, value, cause):
    with pytest.raises(ArgumentError, match=cause) as caught:
        generator.stream(HI, **{name: value})
    assert (caught.value.argument, generator.free_slots) == (name, 2)
    assert len(str(caught.value)) < 1000


def chained(count):
    links = {f"a{n}": {"$ref": f"#/$defs/a{n + 1}"} for n in range(count)}
    return {"$defs": links | {f"a{count}": DIGIT}, "$ref": "#/$defs/a0"}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("json_schema", chained(10_000), "nested too deeply"),
        (
            "grammar",
            "".join(f"a{n}: a{n + 1}\n" for n in range(4500)) + 'start: a0\na4500: "x"',
            "nested too deeply",
        ),
        pytest.param("regex", "a?" * 30_000, "too complex", marks=pytest.mark.slow),
    ],
    ids=["references", "rules", "work"],
)
def test_what_would_crash_or_hang_the_compiler_is_refused(generator, name, value, cause):
    with pytest.raises(ArgumentError, match=cause):
        generator.stream(HI, **{name: value})


def test_a_large_schema_that_is_sound_passes_its_trial(generator):
    schema = chained(20) | {"description": "long " * 2000}
    assert generator.generate(HI, json_schema=schema).text.isdigit()


def test_a_program_that_cannot_start_python_goes_without_the_trial(generator, monkeypatch):
    monkeypatch.setattr("sys.executable", "")
    assert generator.generate(HI, grammar='start: "untried"').text == "untried"


def test_a_constraint_whose_masks_stay_slow_is_given_up(generator, monkeypatch):
    clock = itertools.count(step=0.2)
    monkeypatch.setattr("time.thread_time", lambda: next(clock))
    assert generator.generate(HI, regex="a").text == "a"
    with pytest.raises(ArgumentError, match="masks take more than 25 ms each"):
        generator.generate(HI, regex="a{30}")


def test_only_one_constraint_may_be_set(generator):
    with pytest.raises(ArgumentError, match="json_schema and regex are set"):
        generator.stream(HI, json_schema={}, regex="a")


def test_a_request_that_compiles_holds_up_no_other(generator, monkeypatch):
    has_begun, go, compile_now = threading.Event(), threading.Event(), Masks._compile

    def compile_slowly(masks):
        if not has_begun.is_set():
            has_begun.set()
            assert go.wait(60)
        return compile_now(masks)

    monkeypatch.setattr(Masks, "_compile", compile_slowly)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(generator.generate, HI, regex="slow")
        assert has_begun.wait(60)
        assert generator.generate(HI, regex="quick").text == "quick"
        go.set()
        assert held.result().text == "slow"


def test_requests_that_share_rounds_keep_their_own_schemas(generator):
    def answer(name):
        return generator.generate(HI, json_schema=SCHEMAS[name], temperature=1, seed=1).text

    names = list(SCHEMAS)[:6]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(answer, names)) == list(map(answer, names))


def test_a_bundle_from_before_masks_asks_to_be_rebuilt(tmp_path):
    generator = Generator(vocabularies.released_bundle(tmp_path), threads=1)
    for options in ({"json_schema": record()}, {"regex": "a"}, {"tools": [{"name": "f"}]}):
        with pytest.raises(ArgumentError, match="rebuild it with `ssdc build`") as caught:
            generator.stream(HI, **options)
        assert [caught.value.argument] == list(options)
    assert len(generator.generate(HI, max_tokens=3, ignore_eos=True).tokens) == 3


def test_a_model_without_an_end_token_is_told_to_name_one(bundle, tmp_path):
    generator = Generator(checkpoints.edited_bundle(bundle, tmp_path, end_tokens=[]), threads=1)
    with pytest.raises(ArgumentError, match="give stop_token_ids"):
        generator.stream(HI, regex="a")
    assert generator.generate(HI, regex="a", stop_token_ids=[258]).tokens[1:] == [258]
