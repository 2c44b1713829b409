import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ssdc.cli import main
from toys import checkpoints


def ssdc(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def bundle(toy_bundle):
    return toy_bundle("partial", "tree")


def test_run_builds_a_recipe_once_and_streams_the_chat_answer(tmp_path, monkeypatch, target, toy):
    monkeypatch.chdir(tmp_path)
    recipe = checkpoints.write_recipe(tmp_path, target, target, speculation={"depth": 4})
    first, second = (ssdc("run", recipe, "Hi", "--max-tokens", 11) for _ in range(2))
    expected = toy("perfect", "chain").generate([{"role": "user", "content": "Hi"}], max_tokens=11)
    assert first.stdout_bytes == second.stdout_bytes == f"{expected.text}\n".encode()
    assert "Exporting the target" in first.stderr
    assert re.fullmatch(
        r"artifacts/toy is up to date\n[\d.]+ tokens/s, 5.00 tokens a round, acceptance 100%\n",
        second.stderr,
    )


def test_run_takes_a_system_prompt(bundle, toy):
    chat = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    result = ssdc("run", bundle, "Hi", "--system", "Be brief", "--max-tokens=9", "--json")
    expected = toy("partial", "tree").generate(chat, max_tokens=9)
    assert json.loads(result.stdout)["tokens"] == expected.tokens


def test_every_command_that_runs_takes_a_recipe_or_a_model(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ssdc_runtime.server.listener.Server.run", lambda *_: None)
    monkeypatch.setattr("ssdc_runtime.server.listener.Server.handle_signals", lambda *_: None)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    recipe = checkpoints.write_recipe(tmp_path, target)
    assert ssdc("chat", recipe).exit_code == 0
    assert ssdc("bench", recipe, "--max-tokens=2", "--threads=1").exit_code == 0
    assert "Serving toy with" in ssdc("serve", recipe, "--port=0").stderr
    assert ssdc("run", "target", "Hi", "--max-tokens=2").exit_code == 0


def test_run_passes_every_sampling_flag(bundle, toy):
    options = {
        "max_tokens": 25, "temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.02, "seed": 4,
        "repetition_penalty": 1.2, "presence_penalty": 0.3, "frequency_penalty": 0.2,
        "stop": "never", "verify": "rejection", "mode": "sd",
    }  # fmt: skip
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    document = json.loads(
        ssdc("run", bundle, "Hi", "--raw", "--json", "--deterministic", *flags).stdout
    )
    expected = toy("partial", "tree").generate("Hi", **options)
    assert (document["tokens"], document["text"]) == (expected.tokens, expected.text)
    assert (document["finish_reason"], document["stats"]["rounds"]) == (
        "length",
        expected.stats.rounds,
    )


def test_build_and_inspect_describe_the_bundle(tmp_path, target):
    recipe, output = checkpoints.write_recipe(tmp_path, target), tmp_path / "my bundle"
    built = json.loads(ssdc("build", recipe, "-o", output, "--json").stdout)
    assert built == json.loads(ssdc("inspect", output, "--json").stdout)
    assert built["disk_bytes"] == sum(path.stat().st_size for path in output.iterdir())
    assert built["models"]["target"]["parameters"] == target.num_parameters()
    assert built["memory"]["caches"] == 2 * 2 * 2 * (192 + 32 + 64) * 16 * 4
    assert ssdc("build", recipe, "-o", output).stdout == f"{output}\n"
    assert re.search(
        r"Context +192 tokens.*Memory.*verify.greedy", ssdc("inspect", output).stdout, re.S
    )


def test_building_and_running_need_no_torch(tmp_path, target):
    recipe = checkpoints.write_recipe(tmp_path, target, target)
    program = "import sys; sys.modules['torch'] = None; from ssdc.cli import main; main()"
    arguments = [sys.executable, "-c", program, "run", recipe, "Hi", "--max-tokens=3", "--json"]
    assert len(json.loads(subprocess.check_output(arguments, cwd=tmp_path))["tokens"]) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "absent.yaml"], "cannot read the recipe absent.yaml"),
        (["inspect", "absent"], "absent is not a bundle"),
        (["run", "absent", "Hi"], "'absent' does not exist"),
        (["chat", "recipes/absent.yaml"], "does not exist"),
        (["run", "BUNDLE", "Hi", "--raw", "--system", "x"], "--raw leaves out"),
        (["run", "BUNDLE", ""], "empty"),
        (["run", "BUNDLE", "x" * 500], "no room in a context of 192"),
        (["run", "BUNDLE", "Hi", "--top-p", "7"], "top_p is 7"),
    ],
)
def test_a_mistake_ends_in_a_message(bundle, arguments, message):
    result = ssdc(*(bundle if argument == "BUNDLE" else argument for argument in arguments))
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert message in result.stderr
