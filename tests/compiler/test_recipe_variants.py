"""A recipe or a prompt file means the same however it is typed or saved, or the cause is named."""

import codecs
import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from ssdc import BuildError
from ssdc.bench.prompts import read_prompts
from ssdc.checkpoint.source import open_source
from ssdc.recipe import json_schema, read_recipe

RECIPES = Path(__file__).parents[2] / "recipes"
RECIPE = """\
target:
  model: café/模型
  precision: fp16
  devices: [0, 1]
draft:
  model: some/draft
context: 8192
platform: tensorrt
memory: 80000000000
speculation:
  depth: 4
"""
SAVED = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 from Windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines and trailing space": lambda text: f"\n{text}".replace("\n", " \t\n\n").encode(),
    "indented": lambda text: f"\n{text}".replace("\n", "\n  ").encode(),
}
TYPED = [
    *(("fp16", other) for other in ("FP16", "float16", "torch.float16", "half", "'fp16 '")),
    *(("8192", other) for other in ("8k", "8K", "8 k", '"8192"', "8,192", "8_192", "08192")),
    *(("[0, 1]", other) for other in ("0,1", "0 1", '["0", "1"]', "\n    - 0\n    - 1")),
    *(("80000000000", other) for other in ("80GB", "80 gb", "80G")),
    ("tensorrt", "TensorRT  # a remark"),
    ("draft:\n  model:", "draft:"),
    ("context: ", "context :\t"),
    ("  ", "\xa0\xa0"),
    ("  ", "      "),
    ("target:", "---\nslots:\ntarget:"),
    ("  depth: 4", "  <<: {depth: 9}\n  depth: 4"),
]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "recipe.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_recipe(tmp_path / "recipe.yaml")

    return read


def test_the_plain_recipe_is_read_as_written(read):
    assert json.loads(read(RECIPE).model_dump_json(exclude_unset=True)) == yaml.safe_load(RECIPE)


@pytest.mark.parametrize("way", SAVED)
def test_a_recipe_however_it_is_saved(read, way):
    assert read(SAVED[way](RECIPE)) == read(RECIPE)


@pytest.mark.parametrize(("usual", "other"), TYPED)
def test_a_recipe_however_it_is_typed(read, usual, other):
    assert usual in RECIPE
    assert read(RECIPE.replace(usual, other)) == read(RECIPE)


@pytest.mark.parametrize("text", ["0123456", "1e10", "1.10", "no", "2024-05-13"])
def test_text_is_never_taken_for_another_type(read, text):
    target = read(f"target: {{model: {text}, revision: {text}}}").target
    assert target.model == target.revision == text


@pytest.mark.parametrize(
    ("usual", "other", "message"),
    [
        ("context", "contxt", "line 7: contxt: unknown key; did you mean `context`"),
        ("context", "Context", "line 7: Context: .*`context`"),
        ("context", "zzz", "line 7: zzz: unknown key; the nearest is"),
        ("precision", "dtype", "line 3: target.dtype: .*`precision`"),
        ("platform", "precision", "line 8: .*belongs under `target` or under `draft`"),
        ("  depth", "depth", "line 11: depth: .*belongs under `speculation`"),
        ("platform: tensorrt", "context: 4", "line 8: context is repeated; it is first on line 7"),
        ("precision: fp16", "model: b", "line 3: target.model is repeated"),
        ("context: ", "context:", "line 7 needs a colon and a space"),
        ("context: ", "context = ", "line 7 needs a colon and a space"),
        ("  precision", "\tprecision", "line 3 has a tab"),
        ("  precision", "    precision", "line 3 .*indent"),
        ("target:\n  model:", "target:", "line 2 .*`model:` on a line of its own"),
        ("some/draft", r'"C:\models"', "line 6 has a backslash"),
        ("8192", "8.192", "line 7: context: .*found 8.192"),
        ("8192", "true", "line 7: context: .*found true"),
        ("[0, 1]", "2", "line 4: target.devices: 2 could be a count"),
        ("80000000000", "5,5GB", "line 9: memory: '5,5GB' is not a size"),
        ("some/draft", "!!python/name:print", "line 6: .*tag"),
        ("context", "---\ncontext", "line 7: .*another document"),
    ],
)
def test_a_mistake_has_its_line(read, usual, other, message):
    with pytest.raises(BuildError, match=message):
        read(RECIPE.replace(usual, other))


@pytest.mark.parametrize(("encoding", "message"), [("gbk", "line 2 is not"), ("utf-8", "NUL")])
def test_what_is_not_unicode_text_is_refused(read, encoding, message):
    with pytest.raises(BuildError, match=f"{message}.*save it as UTF-8"):
        read((RECIPE if encoding == "gbk" else "target: a\0").encode(encoding))


@pytest.mark.parametrize("model", ["~/my models/toy", "../my models/toy/", r"..\my models\toy"])
def test_a_folder_however_it_is_written(tmp_path, monkeypatch, model):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in ("my models/toy", "recipes"):
        (tmp_path / folder).mkdir(parents=True)
    assert open_source(model, tmp_path / "recipes").name == str(tmp_path / "my models/toy")


@pytest.mark.parametrize(
    ("setting", "most"),
    [
        ("context: {}", 1 << 20),
        ("slots: {}", 64),
        ("speculation: {{depth: {}}}", 32),
        ("speculation: {{depth: 4, nodes: {}}}", 255),
    ],
)
def test_each_number_has_its_limit(read, setting, most):
    pair = "target: a\ndraft: b\n"
    assert str(most) in read(pair + setting.format(most)).model_dump_json()
    for number in (most + 1, 0, "9" * 9000):
        with pytest.raises(BuildError, match=f"line 3: .* to {most}, but found"):
            read(pair + setting.format(number))


ALIASES = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 10}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE + "#" * 65536, "larger than the limit, 64 KiB"),
        ("target: " + "[" * 30000, "nested more deeply than the limit, 16"),
        ("target: &a [*a]", "nest more deeply than the limit, 16"),
        ("k0: &k0 x\n" + ALIASES, "more values than the limit, 10000"),
    ],
    ids=["size", "nesting", "a loop", "aliases"],
)
def test_the_file_has_limits(read, text, message):
    with pytest.raises(BuildError, match=message):
        read(text)


def test_the_published_schema_is_current():
    published = json.loads((RECIPES / "schema.json").read_text())
    assert published == json_schema(), "run: ssdc init --schema > recipes/schema.json"


def test_the_schema_accepts_recipes_and_finds_mistakes():
    jsonschema.Draft202012Validator.check_schema(json_schema())
    is_valid = jsonschema.Draft202012Validator(json_schema()).is_valid
    typed = "target: a/b\ndraft: {model: c, precision: FP16}\ncontext: 8k\nmemory: 5.5GiB"
    for text in (RECIPE, typed, *(path.read_text() for path in RECIPES.glob("*.yaml"))):
        assert is_valid(yaml.safe_load(text)), text
    for usual, other in [("context", "contxt"), ("fp16", "fp64"), ("h: 4", "h: 33"), ("8192", "x")]:
        assert not is_valid(yaml.safe_load(RECIPE.replace(usual, other))), other


PROMPTS = ['Café, "quoted"', "語\u2028🙂"]
RECORDS = [{"id": n, "turns": [prompt, "a second turn"]} for n, prompt in enumerate(PROMPTS)]
PROMPT_FILES = {
    "lines.txt": "".join(f"{prompt}\n" for prompt in PROMPTS),
    "lines.JSONL": "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in RECORDS),
    "spread": "".join(f"{json.dumps(record, indent=2)}\n" for record in RECORDS),
    "list.txt": json.dumps(RECORDS, indent="\t"),
}


@pytest.mark.parametrize("name", PROMPT_FILES)
def test_prompts_however_they_are_saved(tmp_path, name):
    for way, save in SAVED.items():
        (tmp_path / name).write_bytes(save(PROMPT_FILES[name]))
        assert read_prompts(tmp_path / name) == PROMPTS, way


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,prompt\n1,Hi\n", "is a table"),
        ("a.json", '[{"turns": ["a"]}, {"Turns": ["b"]}]', 'item 2 needs "turns"'),
        ("a.jsonl", '{\n"turns": ["a"]\n}\n\n{"turns": "b"}', 'line 5 needs "turns"'),
        ("a.jsonl", "[" * 100_000, "line 1 is not one JSON object"),
    ],
    ids=["table", "case", "type", "nesting"],
)
def test_a_prompt_file_that_cannot_be_read_says_where(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_prompts(tmp_path / name)
