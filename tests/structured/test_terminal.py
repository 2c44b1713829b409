"""Constraints, tools and reasoning in `ssdc run` and `ssdc chat`."""

import importlib
import json

import pytest
from click.testing import CliRunner

from ssdc.cli import main
from toys import templates
from toys.schemas import DIGIT, record

TOOLS = json.dumps([{"name": "f", "parameters": record(x=DIGIT)}])
CALLS = [f'{{"name": "f", "arguments": {{"x": {n}}}}}' for n in (1, 2)]
WRITTEN = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in CALLS)


@pytest.fixture
def thinker(speaker):
    return speaker(templates.THINKING, "added")


@pytest.fixture
def ssdc(bundle, thinker, monkeypatch):
    """Runs a command on the thinker. `prompts` is the text that each request was given."""
    prompts, stream = [], thinker.stream

    def watched(*arguments, **options):
        opened = stream(*arguments, **options)
        prompts.append(thinker.tokenizer.decode(opened.prompt))
        return opened

    def ssdc(command, *flags, typed=None):
        module = importlib.import_module(f"ssdc_runtime.cli.{command}")
        monkeypatch.setattr(module, "Generator", lambda *_, **__: thinker)
        arguments = [command, str(bundle), *map(str, flags)]
        result = CliRunner().invoke(main, arguments, typed, catch_exceptions=False)
        result.prompts = prompts
        return result

    monkeypatch.setattr(thinker, "stream", watched)
    return ssdc


def test_a_constraint_is_given_as_text_or_as_a_file(ssdc, tmp_path):
    (tmp_path / "a.json").write_text('{"const": "é"}', encoding="utf-16")
    (tmp_path / "a.lark").write_text('start: "\\"é\\""', encoding="utf-8-sig")
    for flag, value in [
        ("--json-schema", tmp_path / "a.json"),
        ("--json-schema", '{"const": "é", "title": "%s"}' % ("long " * 99)),
        ("--grammar", tmp_path / "a.lark"),
        ("--grammar", 'start: "\\"é\\""'),
        ("--regex", '"é"'),
    ]:
        result = ssdc("run", "Hi", flag, value, '--template-kwargs={"enable_thinking": false}')
        assert result.stdout == '"é"\n'


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--json-schema=missing.json"], "missing.json cannot be read"),
        (["--tools=[{"], "not valid JSON"),
        (["--regex=("], "unclosed group"),
        (["--logit-bias=5"], "as in 13=-100"),
        (["--raw", f"--tools={TOOLS}"], "--tools needs the chat template"),
    ],
)
def test_a_bad_flag_is_named(ssdc, flags, cause):
    result = ssdc("run", "Hi", *flags)
    assert (result.exit_code > 0, cause in result.stderr) == (True, True)


def test_run_passes_the_flags_that_bias_and_end_an_answer(ssdc):
    def tokens(*flags):
        given = ["--json", "--max-tokens=4", "--logit-bias=257=100", "--logit-bias=9=50", *flags]
        return json.loads(ssdc("run", "Hi", *given).stdout)["tokens"]

    assert tokens() == [257]
    assert tokens("--min-tokens=2") == [9, 9, 257]
    assert tokens("--ignore-eos") == [257] * 4
    assert tokens("--ignore-eos", "--stop-token-ids=3", "--stop-token-ids=257") == [257]


def test_run_prints_a_line_for_each_call_and_the_reasoning_apart(ssdc, thinker, say):
    say(thinker, f"<think>Hm</think>Sure{WRITTEN}")
    result = ssdc("run", "Hi", "--tools", TOOLS)
    assert result.stdout.splitlines() == ["Sure", *CALLS]
    assert result.stderr.startswith("Hm\n")
    document = json.loads(ssdc("run", "Hi", "--tools", TOOLS, "--json").stdout)
    assert [call["arguments"] for call in document["tool_calls"]] == [{"x": 1}, {"x": 2}]


def test_chat_takes_each_calls_result_from_the_user(ssdc, thinker, say):
    say(thinker, "", WRITTEN, "Done")
    result = ssdc("chat", "--tools", TOOLS, "--tool-choice=required", typed="Hi\none\n/two\n")
    assert result.stdout.splitlines() == [*CALLS, "Done"]
    assert result.prompts[-1] == f"f;[user]Hi[assistant]{WRITTEN}[tool]one[tool]/two[assistant]"
