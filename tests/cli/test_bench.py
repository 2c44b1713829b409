import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from ssdc import pipeline
from ssdc.bench import report
from ssdc.bench.prompts import read_prompts
from ssdc.cli import main
from ssdc.cli.bundles import bundles_for
from ssdc_runtime import Generator, Result, Stats
from toys import checkpoints

PAIR = {"models": {"target": {}, "draft": {}}, "tree": {"adaptive": True}}


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)], catch_exceptions=False)


def test_modes_and_depths_are_reported_side_by_side(toy_bundle, tmp_path):
    (tmp_path / "prompts.txt").write_text("One\nTwo\n" + "long" * 100)
    arguments = [toy_bundle("perfect", "chain"), "--prompts", tmp_path / "prompts.txt"]
    arguments += ["--max-tokens", 31, "--depths", "1,2", "--fallback", "redraft"]
    arguments += ["--fan-out", "uniform"]
    result = bench(*arguments, "--json", "--plot", tmp_path / "plot.png")
    rows = {row["mode"]: row for row in json.loads(result.stdout)["modes"]}
    assert {mode: row["tokens_per_round"] for mode, row in rows.items()} == {
        "plain": 1,
        "sd": 5,
        "ssd": 5,
        "depth 1": 2,
        "depth 2": 3,
    }
    assert (rows["sd"]["tokens"], rows["sd"]["acceptance_by_depth"]) == (62, [1, 1, 1, 1])
    assert "Skipping prompt 3" in result.stderr
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert rows["ssd"]["ssd"]["hit_rate"] == 1
    printed = bench(*arguments).stdout
    assert all(text in printed for text in ("100% 100%", "Hit rate", "Predicted speed-up"))


def test_several_bundles_take_turns_at_the_prompts_that_fit_them_all(
    toy_bundle, build, target, tmp_path, monkeypatch
):
    (tmp_path / "prompts.txt").write_text("One\n" + "long" * 20 + "\nTwo")
    order, generate = [], Generator.generate

    def watched(self, prompt, **options):
        order.extend([(self.context, options.get("mode"))] * (len(prompt) > 1))
        return generate(self, prompt, **options)

    monkeypatch.setattr(Generator, "generate", watched)
    arguments = [build(target, context=64), toy_bundle("perfect", "chain"), "--depths", 2]
    arguments += ["--prompts", tmp_path / "prompts.txt", "--max-tokens", 16]
    result = bench(*arguments, "--json")
    rows = json.loads(result.stdout)["modes"]
    assert [(row["bundle"], row["mode"]) for row in rows] == [
        *(("bundle (1)", mode) for mode in ("plain", "sd")),
        *(("bundle (2)", mode) for mode in ("plain", "sd", "ssd", "depth 2")),
    ]
    assert "Skipping prompt 2" in result.stderr
    assert order[6:] == order[1:6] + order[:1]
    for row in rows:
        speeds = row["tokens_per_second"], rows[0]["tokens_per_second"]
        assert row["speedup"] == pytest.approx(speeds[0] / speeds[1])
    assert "bundle (2) depth 2" in bench(*arguments).stdout
    assert "bundle (2): depth is 9" in bench(*arguments, "--depths", 9).stderr


def test_recipes_of_one_name_get_a_bundle_each(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipes = [
        checkpoints.write_recipe(tmp_path / n, target, context=int(n)) for n in ("96", "128")
    ]
    rows = json.loads(bench(*recipes, "--max-tokens", 4, "--json").stdout)["modes"]
    assert [row["bundle"] for row in rows] == ["toy-1", "toy-1", "toy-2", "toy-2"]
    assert [Generator(f"artifacts/toy-{n}").context for n in (1, 2)] == [96, 128]


@pytest.mark.parametrize(
    ("named", "folders"),
    [
        (["a/r.yaml", "b/r.yaml", "r-1.yaml"], ["r-1-1", "r-2", "r-1"]),
        (["a/link.yaml", "b/link.yaml"], ["link-1", "link-2"]),
        (["artifacts/r", "a/r.yaml", "artifacts/r"], ["r", "r-2", "r"]),
        (["one/model", "two/model", "r-1.yaml"], ["one--model", "two--model", "r-1"]),
    ],
)
def test_no_build_replaces_another_bundle_of_the_comparison(named, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "build", lambda recipe, output, **settings: output)
    for folder in ("a", "b", "artifacts/r"):
        (tmp_path / folder).mkdir(parents=True)
    for recipe in ("a/r.yaml", "b/r.yaml", "r-1.yaml"):
        (tmp_path / recipe).write_text("target: some/model")
    (tmp_path / "a/link.yaml").symlink_to("r.yaml")
    (tmp_path / "b/link.yaml").symlink_to("../r-1.yaml")
    assert [bundle.name for bundle in bundles_for(named)] == folders


def run(tokens, seconds, rounds, looked_up=0):
    stats = Stats(
        rounds,
        8,
        tokens - 1 - rounds,
        3,
        1.0,
        0.5,
        seconds,
        seconds / 4,
        seconds / 2,
        0,
        [4],
        [1],
        looked_up,
    )
    return Result([0] * tokens, "", "length", stats)


@pytest.mark.parametrize(("seconds", "speedup", "warned"), [(1.0, 2.0, False), (2.5, 0.8, True)])
def test_figures_and_the_warning_that_a_draft_does_not_pay(seconds, speedup, warned):
    rows = report.summarise(
        {"plain": [run(9, 1.0, 8), run(9, 3.0, 8)], "sd": [run(9, seconds, 4)] * 2}
    )
    assert (rows[0].tokens_per_second, rows[1].tokens_per_round) == (4, 2)
    assert (rows[1].speedup, rows[1].speedup_min, rows[1].speedup_max) == pytest.approx(
        (speedup, speedup / 2, speedup * 1.5)
    )
    assert rows[1].time_shares == {"draft": 0.25, "target": 0.5, "verify": 0, "loop": 0.25}
    assert bool(report.warnings(rows, PAIR)) == warned


@pytest.mark.parametrize(
    ("guessing", "predicted"), [(0.1, 2 / (0.75 + 0.25 * 1.5)), (2.0, 2 / (1.5 + 0.25 * 1.5))]
)
def test_ssd_is_set_beside_the_papers_formula(guessing, predicted):
    """In target passes: three rounds in four are hits, and a fallback takes half a pass."""
    ssd = run(9, 8.0, 4)
    times = {"guess_seconds": 4 * guessing, "fallback_seconds": 0.5}
    ssd = replace(ssd, stats=replace(ssd.stats, cache_hits=3, cache_misses=0, **times))
    rows = report.summarise({"plain": [run(9, 8.0, 8)], "sd": [run(9, 5.0, 4)], "ssd": [ssd]})
    assert (rows[2].ssd.waiting_seconds, rows[2].ssd.predicted_speedup) == pytest.approx(
        (0.5, predicted)
    )
    assert "0.62x sd. The draft shares" in report.ssd_warnings(rows, shares_device=True)[0]
    assert not report.ssd_warnings([*rows[:2], replace(rows[2], speedup=2)], shares_device=False)


def test_lookups_gain_is_not_credited_to_the_draft():
    rows = report.summarise({"plain": [run(9, 2.0, 8)], "sd": [run(9, 1.0, 4, looked_up=4)]})
    assert "supplies 0.00 tokens" in report.warnings(rows, PAIR)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text", ["Café\n\n語\u2028x\n", '{"turns": ["Café", "2"]}\n\n{"id": 1, "turns": ["語\u2028x"]}']
)
def test_prompt_files_as_people_save_them(tmp_path, encoding, newline, text):
    (tmp_path / "prompts").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_prompts(tmp_path / "prompts") == ["Café", "語\u2028x"]


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (b"\n", [], "no prompts"),
        (b"caf\xe9", [], "save it as UTF-8"),
        (b'{"turns": ["a"]}\n{"turns"', [], "line 2 is not one JSON object"),
        (b'{"text": "a"}', [], 'line 1 needs "turns"'),
        (b"a" * 500, [], "no prompt leaves room"),
        (b"a", ["--depths", "9"], "depth is 9"),
        (b"a", ["--depths", "x"], "such as 1,2,4"),
        (b"a", ["--plot", "plot.docx"], "must end in .png"),
    ],
)
def test_a_mistake_is_named(toy_bundle, tmp_path, data, flags, message):
    (tmp_path / "prompts").write_bytes(data)
    result = bench(toy_bundle("perfect", "chain"), "--prompts", tmp_path / "prompts", *flags)
    assert result.exit_code != 0
    assert message in result.stderr
