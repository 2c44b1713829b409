"""The peak anonymous memory of a build of the shipped recipe, by the target's number of layers.

Linux only. Mapped checkpoint files are not counted, since the system can drop them at will.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from peers.ours import RECIPE
from peers.peer import TARGET, checkpoint


def peak_anonymous_bytes(command: list[str]) -> int:
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if found := re.search(r"RssAnon:\s+(\d+) kB", status):
                peak = max(peak, 1024 * int(found[1]))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit("the build failed")
    return peak


def main() -> None:
    source = Path(checkpoint(TARGET))
    config = json.loads((source / "config.json").read_text())
    for layers in (2, config["num_hidden_layers"]):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file in ("model.safetensors", "tokenizer.json"):
                (folder / file).symlink_to(source / file)
            (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layers}))
            recipe = yaml.safe_load(RECIPE.read_text())
            recipe["target"]["model"] = name
            (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
            build = [
                sys.executable,
                "-m",
                "ssdc",
                "build",
                f"{name}/recipe.yaml",
                "-o",
                f"{name}/bundle",
            ]
            print(f"{layers} layers: {peak_anonymous_bytes(build) / 2**30:.2f} GiB", flush=True)


if __name__ == "__main__":
    main()
