"""What calibration gains in int4, beside plain rounding and other quantisers, and what it takes.

`quality` scores chat answers to prompts that the calibration never saw. Its results are kept in the
work folder. `memory` calibrates checkpoints of noise at published widths, on Linux.
"""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import onnxruntime
import safetensors.torch
import torch
import transformers
import yaml
from numpy.typing import NDArray

import ssdc
from accuracy import mean_kl
from build_memory import peak_anonymous_bytes
from peers import compressor_gptq
from peers.llama_server import LlamaCppK
from peers.ours import answer_logits
from peers.peer import CONTEXT, Example, checkpoint
from peers.pytorch import answer_rows, encode
from scale_checkpoints import SIZES, write_checkpoint
from ssdc.bench.prompts import BUILT_IN, read_prompts
from ssdc.calibration.job import folder_of
from ssdc_runtime import Generator
from ssdc_runtime.bundle import read_manifest

Row = tuple[float, Iterable[NDArray[np.float32]]]  # the bytes of the layers' matrices, and logits

_ANSWER_TOKENS = 128


@dataclass
class Comparison:
    model: str
    work: Path
    prompts: list[list[int]]

    @property
    def folder(self) -> Path:
        return self.work / Path(self.model).name

    def build(self, platform: str, precision: str, calibration: str) -> Path:
        bundle = self.folder / f"{platform}-{precision}-{calibration}"
        target = {"model": self.model, "precision": precision, "calibration": calibration}
        recipe, start = bundle.with_name(f"{bundle.name}.yaml"), time.perf_counter()
        recipe.write_text(yaml.safe_dump({"target": target, "context": CONTEXT}))
        ssdc.build(recipe, bundle, platform=platform)
        print(f"{bundle.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        return bundle

    @cached_property
    def examples(self) -> list[Example]:
        """The answers are greedy ones in int8, since fp32 would take minutes over them."""
        if not (path := self.folder / "examples.json").exists():
            write = partial(Generator(self.build("cpu", "int8", "none")).generate, temperature=0)
            answers = [write(prompt, max_tokens=_ANSWER_TOKENS).tokens for prompt in self.prompts]
            path.write_text(json.dumps([*zip(self.prompts, answers, strict=True)]))
        return [(prompt, answer) for prompt, answer in json.loads(path.read_text())]

    @cached_property
    def reference(self) -> list[NDArray[np.float32]]:
        if not (path := self.folder / "reference.npz").exists():
            np.savez(path, *answer_rows(self._original(), self.examples))
        with np.load(path) as arrays:
            return list(arrays.values())

    @cached_property
    def weights(self) -> int:
        with safetensors.safe_open(Path(checkpoint(self.model), "model.safetensors"), "np") as file:
            matrices = [name for name in file.keys() if name.endswith("proj.weight")]  # noqa: SIM118
            return sum(math.prod(file.get_slice(name).get_shape()) for name in matrices)

    def ours(self, platform: str, calibration: str) -> Row:
        bundle = self.build(platform, "int4", calibration)
        tensors = onnx.load(bundle / "target.onnx", load_external_data=False).graph.initializer
        entries = (entry for t in tensors if "proj." in t.name for entry in t.external_data)
        size = sum(int(entry.value) for entry in entries if entry.key == "length")
        if platform == "cpu":
            return size, map(partial(answer_logits, Generator(bundle)), self.examples)
        return size, _in_one_pass(bundle, self.examples)

    def llama_cpp(self) -> Row:
        import gguf

        peer = LlamaCppK(self.work, torch.get_num_threads(), 4, self.model)
        peer.prepare_target()
        tensors = gguf.GGUFReader(peer.target).tensors
        size = sum(t.n_bytes for t in tensors if t.name.startswith("blk.") and len(t.shape) == 2)
        return size, peer.logits(self.examples)

    def gptq(self) -> Row:
        """On the very text that our calibration wrote."""
        if not (path := self.folder / "gptq.safetensors").exists():
            kept = folder_of(self.build("tensorrt", "int4", "auto"))
            tokens = next(kept.glob("target.*/answers/tokens.npy"))
            compressor_gptq.quantise(self.work, checkpoint(self.model), tokens, path)
        model = self._original()
        assert not model.load_state_dict(safetensors.torch.load_file(path), False).unexpected_keys
        size = self.weights * (4 + 16 / compressor_gptq.GROUP) / 8
        return size, answer_rows(model, self.examples)

    def _original(self) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.float32)


ROWS: dict[str, Callable[[Comparison], Row]] = {
    "cpu-plain": lambda both: both.ours("cpu", "none"),
    "cpu-calibrated": lambda both: both.ours("cpu", "auto"),
    "tensorrt-plain": lambda both: both.ours("tensorrt", "none"),
    "tensorrt-calibrated": lambda both: both.ours("tensorrt", "auto"),
    "llama.cpp": Comparison.llama_cpp,
    "llm-compressor": Comparison.gptq,
}


def _in_one_pass(bundle: Path, examples: Sequence[Example]) -> Iterator[NDArray[np.float32]]:
    """A GPU's graph on the CPU, which expands every weight in each pass. So a text gets one."""
    onnxruntime.set_default_logger_severity(3)  # it warns that the caches are copied
    manifest, session = read_manifest(bundle), onnxruntime.InferenceSession(bundle / "target.onnx")
    for prompt, answer in examples:
        tokens = prompt + answer[:-1]
        places = np.arange(len(tokens))
        given = {
            "tokens": tokens,
            "positions": places,
            "start": [0],
            "prefix": places[:, None],
            "paths": places[:, None].repeat(manifest["tree"]["depth"] + 1, 1),
            "window": np.zeros(len(tokens)),
            "wanted": places[len(prompt) - 1 :],
        }
        feeds = {f"target.{name}": np.array(values, np.int32) for name, values in given.items()}
        for cache in (port for port in session.get_inputs() if port.name not in feeds):
            shape = [size if isinstance(size, int) else len(tokens) for size in cache.shape]
            feeds[cache.name] = np.zeros(shape, np.float16)
        yield session.run(["target.logits"], feeds)[0]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--size", type=click.Choice(["135M", "360M", "1.7B"]), default="360M")
@click.option("--prompts", "file", type=click.Path(exists=True, path_type=Path))
@click.option("--row", "rows", type=click.Choice([*ROWS]), multiple=True, default=[*ROWS])
@click.option("--work", type=click.Path(path_type=Path), default="artifacts/benchmarks")
def quality(size: str, file: Path | None, rows: Sequence[str], work: Path) -> None:
    """The KL of SmolLM2 from fp32, and the bits that a weight of its layers takes."""
    encoded = encode(read_prompts(file) if file else BUILT_IN)
    prompts = [tokens for tokens in encoded if len(tokens) + _ANSWER_TOKENS < CONTEXT]
    both = Comparison(f"HuggingFaceTB/SmolLM2-{size}-Instruct", work.resolve(), prompts)
    both.folder.mkdir(parents=True, exist_ok=True)
    if [prompt for prompt, _ in both.examples] != prompts:
        raise click.UsageError(f"{both.folder} has answers to other prompts; choose another --work")
    print(f"{len(prompts)} answers, {sum(map(len, both.reference))} tokens")
    for name in rows:
        stored, logits = ROWS[name](both)
        bits, kl = 8 * stored / both.weights, mean_kl(both.reference, logits)
        print(f"{name}: {bits:.2f} bits, {stored / 2**20:.0f} MiB, KL {kl:.4f}", flush=True)


@main.command()
@click.option("--size", type=click.Choice([*SIZES]), default="70b")
@click.option("--layers", "counts", type=click.IntRange(1), multiple=True, default=[1])
@click.option("--tokens", type=click.IntRange(320), default=960, help="By default, one batch.")
def memory(size: str, counts: Sequence[int], tokens: int) -> None:
    """The peak anonymous memory of a calibrated build, beside its plan's."""
    for layers in counts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_checkpoint(folder / "model", size, layers)
            words = np.random.default_rng(0).integers(1000, size=tokens)
            (folder / "text.txt").write_text(" ".join(f"t{word}" for word in words))
            target = {"model": "model", "precision": "int4", "calibration": "text.txt"}
            recipe = folder / "recipe.yaml"
            recipe.write_text(yaml.safe_dump({"target": target, "platform": "cpu"}))
            planned = ssdc.plan(recipe)["export_peak_bytes"]
            command = [sys.executable, "-m", "ssdc", "build", str(recipe), "-o", f"{name}/bundle"]
            peak = peak_anonymous_bytes(command)
            print(f"{layers} layers: {peak / 2**30:.2f} GiB, planned {planned / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
