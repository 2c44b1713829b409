"""Records a release's bundles, recipes and tokens, for test_releases.py.

Run it once for a release, and never again to make a test pass. Copy toys/*.yaml from the last
release's folder into a new one, and add recipes for what is new. Then, with a clean clone of the
release and an environment that has it installed with torch and scipy:

    PYTHONPATH=CLONE/tests ENV/bin/python tests/releases/record.py CLONE tests/releases/NAME

The one edit to a bundle is that the paths of its checkpoints, in the manifest, are made relative.
"""

import io
import itertools
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import yaml

import ssdc
from ssdc.recipe import read_recipe
from toys import checkpoints, heads, parity, quantised, reference

MARGIN = 0.25  # in logits, between the best two at every step, so that rounding cannot swap them
TOKENS = 12
REQUESTS = [(5, 0), (9, 0.8), (70, 1.0)]  # prompt length and temperature; 70 is two CPU chunks


def coarse(model):
    """With few distinct weights, which compress well."""
    for parameter in model.parameters():
        parameter.copy_((parameter * 32).round() / 32)
    return model


def noise(seed, position):
    """The Gumbel noise of coupled sampling, as in random.h and graphs/noise.py."""

    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    state = mix(mix(mix(mix(seed)) ^ position))
    first, *rest = (mix(state + word) >> 33 for word in range(4))
    x = np.arange(checkpoints.VOCABULARY) + first
    for word in rest:
        x = (x * x + word) % (2**31 - 1)
    return -np.log(-np.log((x // 256 + 0.5) * 2.0**-23))


def find_case(generator, length, temperature):
    """The first seed whose answer is varied and has no close call."""
    for seed in range(10**6):
        prompt, tokens, margins = reference.random_prompt(length, seed), [], []
        while len(tokens) < TOKENS and min(margins, default=MARGIN) >= MARGIN:
            scores = generator.logits(prompt + tokens)[0]
            scores = scores + temperature * noise(seed, length + len(tokens))
            tokens.append(int(scores.argmax()))
            margins.append(float(np.diff(np.sort(scores)[-2:])[0]))
        if min(margins) >= MARGIN and len(set(tokens)) > TOKENS // 2:
            request = {"prompt": prompt, "max_tokens": TOKENS, "temperature": temperature}
            request |= {"seed": seed} if temperature else {}
            return {"request": request, "tokens": tokens, "margin": round(min(margins), 2)}
    raise SystemExit("no seed has such margins")


def build(recipe, output):
    for path in recipe.parent.glob("*/*"):
        os.utime(path, (0, 0))  # which the fingerprint includes
    return ssdc.build(recipe, output)


def record(work, source, target):
    recipe, document = Path(shutil.copy(source, work)), yaml.safe_load(source.read_text())
    parsed = read_recipe(recipe)
    with tempfile.TemporaryDirectory() as scratch:  # heads learn the answers, so these come first
        recipe.write_text(yaml.safe_dump(document | {"draft": None, "speculation": None}))
        alone = parity.on_the_cpu(build(recipe, Path(scratch, "bundle")))
        cases = [find_case(alone, *request) for request in REQUESTS]
    kind = parsed.draft and (parsed.draft.kind or "model")
    if kind in ("medusa", "eagle3"):
        torch.manual_seed(0)
        head = (heads.Medusa if kind == "medusa" else heads.Eagle3)(target)
        text = cases[0]["request"]["prompt"] + cases[0]["tokens"]
        heads.save(coarse(heads.fit(head, target, [text], 40)), work / parsed.draft.model)
    bundle = build(Path(shutil.copy(source, work)), work / "bundles" / source.stem)
    recipe.unlink()

    generator, modes = parity.on_the_cpu(bundle), ["plain", "sd"] + ["ssd"] * (kind == "model")
    for case, mode in itertools.product(cases, modes):
        assert generator.generate(**case["request"], mode=mode).tokens == case["tokens"]
    # Under rejection sampling the text follows the tree and the draft's rounding too.
    rejection = {}
    if source.stem == "fp32-tree":
        request = cases[1]["request"] | {"verify": "rejection"}
        rejection = {mode: generator.generate(**request, mode=mode).tokens for mode in modes}
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace(f"{work}/", ""))
    return {"modes": modes, "cases": cases, "rejection": rejection}


def pack(work, path):
    with tarfile.open(path, "w:xz", preset=9) as archive:
        for file in sorted(file for file in work.rglob("*") if file.is_file()):
            entry, data = tarfile.TarInfo(str(file.relative_to(work))), file.read_bytes()
            assert not any(os.fsencode(own) in data for own in (work, sys.prefix)), file
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def write_json(path, document):
    """With each list on one line."""
    text = json.dumps(document, indent=2)
    text = re.sub(r"\[[^][{}]*\]", lambda match: json.dumps(json.loads(match[0])), text)
    path.write_text(text + "\n")


def main(clone, folder, work):
    target = coarse(checkpoints.random_model(num_hidden_layers=3, intermediate_size=128))
    checkpoints.save(target, work / "target")
    checkpoints.save(coarse(checkpoints.blurred(target, 0.01)), work / "draft")
    quantised.quantise(checkpoints.save(target, work / "gptq"), target, quantised.gptq())
    toys = sorted(folder.glob("toys/*.yaml"))
    write_json(folder / "tokens.json", {toy.stem: record(work, toy, target) for toy in toys})
    pack(work, folder / "bundles.tar.xz")

    (folder / "recipes").mkdir(exist_ok=True)
    for recipe in clone.glob("recipes/*.yaml"):
        shutil.copy(recipe, folder / "recipes")
    values = {
        path.relative_to(folder).as_posix(): read_recipe(path).model_dump(mode="json")
        for path in sorted(folder.glob("*/*.yaml"))
    }
    write_json(folder / "recipes.json", values)


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # no GPU, so a build only exports
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary).resolve())
