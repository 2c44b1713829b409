"""Hub ids through huggingface_hub's own client, which reads its settings as a process starts."""

import json
import os
import subprocess
import sys
import threading

import pytest

from toys import checkpoints
from toys.hub import TOKEN, Hub, commit_of

FETCH = """
import json, pathlib, sys
from ssdc import BuildError
from ssdc.checkpoint.source import open_source
from ssdc.checkpoint.weights import open_weights

for model, _, revision in (argument.partition("@") for argument in sys.argv[1:]):
    try:
        source = open_source(model, pathlib.Path(), revision or None)
        weights = open_weights(source, {"lm_head.weight": (259, 64)}, {})
        print(json.dumps([source.identity(), weights["lm_head.weight"].rows([0])[0].tolist()]))
    except BuildError as error:
        print(json.dumps(str(error)))
"""


@pytest.fixture
def models(target):
    return {"main": target, "v2": checkpoints.blurred(target)}


@pytest.fixture
def hub(tmp_path, models):
    folders = {
        branch: checkpoints.save(model, tmp_path / branch, max_shard_size="100KB")
        for branch, model in models.items()
    }
    for name in ("pytorch_model.bin", "consolidated.safetensors", "modeling.py"):
        (folders["main"] / name).write_text("not needed")
    with Hub(folders) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def fetch(hub, tmp_path):
    def fetch(*models, **settings):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "no_proxy": "*"}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1"} | settings
        command = [sys.executable, "-c", FETCH, *models]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=100)
        return [json.loads(line) for line in output.splitlines()]

    return fetch


@pytest.mark.slow
def test_revisions_tokens_and_a_warm_cache(hub, fetch, models):
    names = ("toy/open", "toy/open@v2", f"toy/open@{commit_of('v2')}")
    *online, no_revision, misspelt, gated = fetch(*names, "toy/open@v3", "toy/opne", "toy/gated")
    for (identity, row), branch in zip(online, ("main", "v2", "v2"), strict=True):
        assert commit_of(branch) in identity
        assert row == models[branch].lm_head.weight[0].tolist()
    assert "has no revision v3" in no_revision
    assert "Check the spelling" in misspelt
    assert "accept its terms" in gated
    assert fetch("toy/gated", HF_TOKEN=TOKEN)[0][1] == online[0][1]
    index = json.loads((hub.branches["main"] / "model.safetensors.index.json").read_text())
    large = {name for name in hub.fetched if not name.endswith(".json")}
    assert large == {index["weight_map"]["lm_head.weight"]}

    hub.reachable = False
    assert fetch(*names) == online
    *offline, uncached = fetch(*names, "toy/gated@v2", HF_HUB_OFFLINE="1")
    assert offline == online
    assert "nor found in its cache" in uncached
