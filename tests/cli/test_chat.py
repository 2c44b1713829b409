import importlib
import re
import signal

import click
import pytest
from click.testing import CliRunner

from ssdc.cli import main
from ssdc_runtime import Generator
from ssdc_runtime.conversation import Conversation
from toys import checkpoints, merges


@pytest.fixture(scope="module")
def bundle(toy_bundle, tmp_path_factory):
    return merges.with_merges(toy_bundle("partial", "chain"), tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def generator(bundle):
    return Generator(bundle, threads=1)


@pytest.fixture
def chat(bundle, generator, monkeypatch):
    """Runs the command on some lines of input. `prompts` is the text that each turn was given."""
    prompts, stream = [], generator.stream

    def watched(prompt, **options):
        prompts.append(generator.tokenizer.decode(prompt))
        return stream(prompt, **options)

    def chat(lines, *flags):
        result = CliRunner().invoke(
            main, ["chat", str(bundle), *flags], "\n".join(lines), catch_exceptions=False
        )
        result.prompts = prompts[1:]  # the first only checks the options
        return result

    monkeypatch.setattr(generator, "stream", watched)
    monkeypatch.setattr(
        importlib.import_module("ssdc_runtime.cli.chat"), "Generator", lambda *_, **__: generator
    )
    return chat


def test_a_chat_has_a_system_prompt_a_history_and_a_status_line(chat, generator):
    lines = ["Hi", "", "One\\", "two", "/clear", "Hi", "/exit", "unread"]
    result = chat(lines, "--system=Be kind", "--max-tokens=10")
    opening = [{"role": "system", "content": "Be kind"}, {"role": "user", "content": "Hi"}]
    answer = generator.generate(generator.tokenizer.encode(opening), max_tokens=10).text
    first = "[system] Be kind\n[user] Hi\n[assistant] "
    assert result.prompts == [first, f"{first}{answer}\n[user] One\ntwo\n[assistant] ", first]
    assert result.stdout.startswith(f"{answer}\n")
    assert result.stdout.endswith(f"\n{answer}\n")
    status = (
        r"tokens/s, [\d.]+ tokens a round, acceptance \d+%, read \d+ in [\d.]+ s, context \d+/192"
    )
    assert (result.exit_code, len(re.findall(status, result.stderr))) == (0, 3)


def test_each_turn_computes_only_its_new_tokens(generator):
    conversation, held, respelt = Conversation(generator), [], False
    for seed in range(3):
        turn = conversation.ask("Go on", max_tokens=25)
        result = generator.generate(turn.prompt, max_tokens=25, temperature=1, seed=seed)
        conversation.record(turn, result.text, result.tokens)
        usual = generator.tokenizer.encode(turn.messages)
        assert generator.tokenizer.decode(turn.prompt) == generator.tokenizer.decode(usual)
        # An answer's last token has not been through the target.
        assert result.stats.prefill_tokens <= len(turn.prompt) - len(held[:-1])
        held, respelt = turn.prompt + result.tokens, respelt or turn.prompt != usual
    assert respelt


def test_ctrl_c_stops_the_answer_and_the_chat_goes_on_from_what_was_shown(
    chat, generator, monkeypatch
):
    shown, echo = [], click.echo

    def interrupting(message=None, **settings):
        echo(message, **settings)
        if settings.get("nl") is False:
            shown.append(message)
            if len(shown) == 2:
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(click, "echo", interrupting)
    result = chat(["Hi", "More"], "--max-tokens=30")
    assert (
        result.prompts[1]
        == f"[user] Hi\n[assistant] {shown[0]}{shown[1]}\n[user] More\n[assistant] "
    )
    assert (result.exit_code, result.stderr.count("Stopped."), generator.free_slots) == (0, 1, 1)
    assert len(shown) > 2


def test_a_full_context_forgets_the_oldest_exchanges_and_says_so(chat):
    result = chat([f"Q{n}" for n in range(8)], "--system=S", "--max-tokens=10")
    assert re.search(r"nearly full, so the oldest \d exchanges are forgotten", result.stderr)
    assert "context is full" not in result.stderr
    assert len(result.prompts) == 8
    assert re.match(r"\[system] S\n\[user] Q[1-5]\n.*Q6.*Q7\n", result.prompts[-1], re.S)


def test_a_message_that_is_too_long_leaves_the_history_alone(chat):
    result = chat(["Hi", "X" * 300, "More", "X" * 168], "--max-tokens=10")
    assert re.search(r"not sent: .* no room in a context of 192", result.stderr)
    assert re.fullmatch(r"\[user] Hi\n[^X]*\[user] More\n\[assistant] ", result.prompts[2])
    assert "The context is full, so the answer was cut short" in result.stderr


def test_a_line_of_broken_characters_does_not_end_the_chat(chat, monkeypatch):
    lines = map(bytes.decode, [b"\xe6\x97", b"Hi", b"/exit"])
    monkeypatch.setattr("builtins.input", lambda: next(lines))
    result = chat([], "--max-tokens=3")
    assert "not valid utf-8" in result.stderr
    assert (result.exit_code, result.prompts) == (0, ["[user] Hi\n[assistant] "])


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--depth=99", "depth is 99"), (f"--system={'X' * 200}", "no room")],
    ids=["depth", "system"],
)
def test_what_would_fail_in_every_turn_fails_at_once(chat, flag, message):
    result = chat([], flag)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_model_without_a_chat_template_is_refused(bundle, tmp_path):
    checkpoints.edited_bundle(bundle, tmp_path, chat_template=None)
    result = CliRunner().invoke(main, ["chat", str(tmp_path)], catch_exceptions=False)
    assert result.exit_code == 1
    assert "no chat template" in result.stderr
