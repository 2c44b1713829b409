"""A program written against a release must work with every later one.

tests/embedding/test_installed.py compiles a release's C and C++ programs.
"""

import json
import pkgutil
import runpy
from pathlib import Path

import pytest

from ssdc_runtime import Generator
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from toys import reference
from toys.released import UsersBackend

HERE = Path(__file__).parent
surface = runpy.run_path(str(HERE / "surface.py"))
RELEASES = {path.parent.name: json.loads(path.read_text()) for path in HERE.glob("*/surface.json")}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_every_flag_route_and_key_remains(release):
    assert set(RELEASES[release]["words"]) - set(surface["words"]()) == set()


@pytest.mark.parametrize("release", RELEASES)
def test_every_python_name_takes_the_arguments_that_it_took(release):
    for name, old in RELEASES[release]["python"].items():
        value = pkgutil.resolve_name(name)
        if old is None:
            continue
        new = surface["parameters"](value)
        in_order = [[each[0] for each in side if each[1]] for side in (old, new)]
        assert in_order[1][: len(in_order[0])] == in_order[0], name
        assert {each[0] for each in old} <= {each[0] for each in new}, name
        required = [{each[0] for each in side if not each[2]} for side in (old, new)]
        assert required[1] <= required[0], name


@pytest.mark.parametrize("mode", ["plain", "sd", "ssd"])
def test_a_backend_written_in_python_runs_alone_or_beside_ours(toy, toy_bundle, mode):
    prompt, bundle = reference.random_prompt(20), toy_bundle("partial", "tree")
    expected = toy("partial", "tree").generate(prompt, max_tokens=30).tokens
    for backend in (UsersBackend(1), {"target": OnnxRuntimeBackend(1), "draft": UsersBackend(1)}):
        generator = Generator(bundle, backend=backend)
        assert generator.generate(prompt, max_tokens=30, mode=mode).tokens == expected


def test_our_backend_may_be_mixed_with_the_protocol_and_used_again(toy, toy_bundle):
    class Mine(OnnxRuntimeBackend, Backend):
        pass

    backend = Mine(1)
    for kind in (("useless", "chain"), ("partial", "tree")):
        tokens = Generator(toy_bundle(*kind), backend=backend).generate([1], max_tokens=9).tokens
        assert tokens == toy(*kind).generate([1], max_tokens=9).tokens
