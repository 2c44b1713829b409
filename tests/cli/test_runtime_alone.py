"""`ssdc-runtime`, and what keeps its distribution apart from the compiler's."""

import ast
import json
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner
from packaging.requirements import Requirement

import ssdc.cli
from ssdc_runtime.cli import main
from ssdc_runtime.doctor import trial
from ssdc_runtime.doctor.product import product_graph
from ssdc_runtime.installation import extra_advice
from standins.machine import install_gpu

CHECKOUT = Path(__file__).parents[2]
OF_THE_COMPILER = ("ssdc", "numpy", "onnx", "transformers", "rich", "pydantic", "yaml")


def project(folder):
    tomllib = pytest.importorskip("tomllib")
    return tomllib.loads((CHECKOUT / folder / "pyproject.toml").read_text())["project"]


def test_the_two_distributions_ask_for_the_same_versions():
    whole, alone = project("."), project("runtime")
    for key in ("version", "requires-python"):
        assert whole[key] == alone[key]
    assert alone["scripts"].items() <= whole["scripts"].items()
    assert {*alone["dependencies"]} < {*whole["dependencies"]}
    for extra, wanted in alone["optional-dependencies"].items():
        own = {each.replace("ssdc-runtime", "ssdc") for each in wanted} - {*whole["dependencies"]}
        assert own == {*whole["optional-dependencies"][extra]}, extra


def test_only_the_server_and_the_check_import_what_the_runtime_does_not_depend_on():
    known = {Requirement(each).name for each in project("runtime")["dependencies"]}
    known |= {"ssdc_runtime", *sys.stdlib_module_names}
    package = CHECKOUT / "runtime/python/ssdc_runtime"
    for path in package.rglob("*.py"):
        if path.relative_to(package).parts[0] in ("server", "check"):
            continue
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", node.names[0].name)
                assert module.partition(".")[0] in known, path


def test_it_runs_with_none_of_the_compilers_packages(toy_bundle, toy):
    program = f"import sys; sys.modules.update(dict.fromkeys({OF_THE_COMPILER}))\n"
    program += "from ssdc_runtime.cli import main; main()"
    arguments = ["run", toy_bundle("partial", "tree"), "Hi", "--raw", "--max-tokens=9", "--json"]
    printed = subprocess.check_output([sys.executable, "-c", program, *arguments])
    expected = toy("partial", "tree").generate("Hi", max_tokens=9)
    assert json.loads(printed)["tokens"] == expected.tokens


@pytest.mark.parametrize("command", [["run", "Hi"], ["chat"], ["build"]])
@pytest.mark.parametrize("named", ["recipe.yaml", "checkpoint", "owner/model"])
def test_what_needs_the_compiler_is_sent_to_it(tmp_path, monkeypatch, command, named):
    monkeypatch.chdir(tmp_path)
    Path("checkpoint").mkdir()
    for name in ("recipe.yaml", "checkpoint/config.json"):
        Path(name).write_text("{}")
    result = CliRunner().invoke(main, [command[0], named, *command[1:]])
    assert (result.exit_code, "`ssdc build`" in result.stderr) == (2, True)


@pytest.mark.parametrize(("file", "folder"), [("__init__.py", "."), ("README.md", "./runtime")])
def test_a_mere_folder_named_ssdc_is_not_the_compiler(tmp_path, monkeypatch, file, folder):
    (tmp_path / "ssdc").mkdir()
    (tmp_path / "ssdc" / file).touch()
    monkeypatch.delitem(sys.modules, "ssdc")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(sys, "meta_path", [PathFinder])
    advice = extra_advice("serve")
    monkeypatch.undo()
    assert f'pip install "{folder}[serve]"' in advice


def test_only_the_compilers_help_offers_a_recipe():
    for command, is_offered in ((main, False), (ssdc.cli.main, True)):
        assert ("RECIPE" in CliRunner().invoke(command, ["run", "-h"]).stdout) == is_offered


def test_the_doctors_graph_is_valid_onnx():
    onnx.checker.check_model(product_graph(200), full_check=True)


def test_the_doctor_tells_a_right_product_from_a_wrong_one(tmp_path, monkeypatch):
    assert trial.try_platform("cpu", str(tmp_path))["status"] == "passed"
    right = trial.multiplied
    monkeypatch.setattr(trial, "multiplied", lambda one, other, size: right(other, one, size))
    assert trial.try_platform("cpu", str(tmp_path))["status"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "version"), [("jetpack6", "10.3.0"), ("rtx", None)])
def test_the_doctor_builds_and_runs_an_engine(tmp_path, monkeypatch, platform, version):
    pytest.importorskip("tensorrt_rtx")
    install_gpu(monkeypatch, version, capability=87 if version else 89)
    found = trial.try_platform(platform, str(tmp_path))
    assert (found["status"], (tmp_path / "product.plan").exists()) == ("passed", True), found
