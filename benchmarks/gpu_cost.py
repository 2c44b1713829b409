"""What a round of Llama 8B with a 1B draft, both in int4, costs a GPU. It needs no GPU.

Bytes and kernels come from TensorRT-RTX's lists for one and two layers. Uploads and waits are
counted on a simulated CUDA driver. The tokens/s are modelled from those, and are not measured.
"""

import argparse
import importlib
import sys
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

import ssdc
from gpu_kernels import Kernel, list_kernels
from scale_checkpoints import SIZES, write_config
from ssdc.bundle.assembly import assemble
from ssdc.bundle.program import Program
from ssdc.bundle.specification import Specification, specify
from ssdc.checkpoint.source import FolderSource
from ssdc.checkpoint.weights import absent_weights
from ssdc.graphs.builder import Graph
from ssdc.networks import read_models
from ssdc.platforms import PLATFORMS
from ssdc.progress import Progress
from ssdc.recipe import Recipe
from ssdc_runtime import Generator
from ssdc_runtime.engines.tensorrt import EngineBuilder

CONTEXT, FILLED, DEPTH, NODES = 4096, 1100, 4, 7
TOKENS_A_ROUND = 3  # assumed
BANDWIDTH_USED = 0.8  # assumed
# Published GB/s, and assumed microseconds for a kernel in a graph, a wait and an upload.
CARDS = {"AGX Orin": (204.8, 5, 30, 10), "RTX 4090": (1008, 2, 10, 5), "H100": (3350, 2, 10, 5)}


@dataclass(frozen=True)
class Cost:
    moved: float = 0  # bytes
    needed: float = 0  # of those, the weights and the filled cache
    kernels: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> "Cost":
        return Cost(*(part * times for part in astuple(self)))


class Model:
    """Graphs with a published model's shapes, and weights that are all alike."""

    def __init__(self, folder: Path, size: str, platform: str, attention: str) -> None:
        self._folder, self._layers = folder, SIZES[size][2]
        self._short = [self._assemble(size, layers, platform, attention) for layers in (1, 2)]
        self.layout = self._short[0][0].layout

    def pass_of(self, tokens: int) -> Cost:
        """As the runtime would pad it. All layers are taken to be in one engine."""
        one, two = (self.graph("target.1", tokens, layers) for layers in (1, 2))
        return one + (two + one * -1) * (self._layers - 1) + self.graph("target.2", tokens)

    def graph(self, name: str, tokens: int, layers: int = 1) -> Cost:
        program = self._short[layers - 1][1]
        graph, sketch = program.graphs[name], program.sketches[name]
        sizes = next(
            sizes
            for sizes in graph["profiles"]
            if sizes["rows"] >= tokens and sizes.get("window", CONTEXT) >= FILLED + tokens
        )
        sketch.write(outline := Graph(name, None, sketch.opset))
        (self._folder / graph["onnx"]).write_bytes(outline.serialise())
        (self._folder / f"{name}.data").write_bytes(b"\x2c" * outline.weight_bytes)
        kernels = list_kernels(EngineBuilder(), self._folder, graph, sizes)

        size, capacity = self.layout.dimensions, self.layout.capacity
        weights, cache = outline.weight_bytes, 0
        if name == "target.1":
            weights -= 2 * capacity * size.head_dim  # the rotation's tables, of which it reads rows
            cache = layers * FILLED * 4 * size.kv_heads * size.head_dim
        moved = sum(_moved(kernel, capacity, sizes.get("window", capacity)) for kernel in kernels)
        return Cost(weights + moved, weights + cache, len(kernels))

    def _assemble(
        self, size: str, layers: int, platform: str, attention: str
    ) -> tuple[Specification, Program]:
        source = FolderSource(write_config(self._folder / f"{size}-{layers}", size, layers))
        section = {"model": source.name, "precision": "int4"}
        # This size leaves the embedding, the layers and the head a graph each.
        recipe = Recipe.model_validate(
            {
                "target": section,
                "draft": section | {"kind": "model"},
                "context": CONTEXT,
                "attention": attention,
                "engine_size": "250MiB",
            }
        )
        pair = read_models(recipe, {"target": source, "draft": source})
        spec = specify(recipe, PLATFORMS[platform], pair)
        weights = absent_weights(source, spec.target.tensor_shapes())
        return spec, assemble(spec, {"target": weights, "draft": weights}, Progress())


def _moved(kernel: Kernel, capacity: int, window: int) -> float:
    """A kernel that is given a whole cache reads its window, or updates a few rows in place."""
    updated = {tensor for tensor in kernel.outputs if tensor in kernel.inputs}
    return sum(
        tensor.size * (1 if capacity not in tensor.shape else window / capacity)
        for tensor in kernel.inputs + kernel.outputs
        if capacity not in tensor.shape or tensor not in updated
    )


def count_calls(folder: Path, platform: str) -> tuple[float, float, float]:
    """Waits, uploads and copies in a greedy round of a toy model, on average."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    toys, cuda, provider = map(
        importlib.import_module, ("toys.checkpoints", "standins.cuda", "standins.onnx_runtime")
    )
    model, driver = toys.random_model(), cuda.StandInDriver()
    tree = {"depth": DEPTH, "nodes": NODES}
    recipe = toys.write_recipe(folder, model, toys.blurred(model), "fp16", speculation=tree)
    bundle = ssdc.build(recipe, folder / "toy", platform=platform.replace("rtx", "tensorrt"))
    backend = provider.StandInOnnxRuntime(driver).open_backend(0)
    generator = Generator(bundle, backend=backend)
    driver.waits = driver.uploads = driver.copies = 0
    rounds = generator.generate([1], max_tokens=180).stats.rounds
    return driver.waits / rounds, driver.uploads / rounds, driver.copies / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", choices=["rtx", "tensorrt", "jetpack6"], default="rtx")
    parser.add_argument("--attention", choices=["primitives", "fused"], default="primitives")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        target, draft = (Model(folder, s, given.platform, given.attention) for s in ("8b", "1b"))
        passes = {tokens: target.pass_of(tokens) for tokens in (NODES + 1, 2)}
        for tokens, cost in passes.items():
            print(
                f"A pass of {tokens} tokens moves {cost.moved / 1e9:.2f} GB, which is "
                f"{cost.moved / cost.needed:.3f} times its weights and filled cache, in "
                f"{cost.kernels:.0f} kernels"
            )
        unfiltered = target.graph("verify.unfiltered", NODES + 1)
        print(f"Coupled verification with no filter is {unfiltered.kernels:.0f} kernels")
        print(f"A prompt of {CONTEXT} reads the weights {CONTEXT // target.layout.chunk} times")
        level = draft.pass_of(2) + draft.graph("propose.greedy.few", 2)
        whole = passes[NODES + 1] + target.graph("verify.greedy", NODES + 1) + level * DEPTH
        waits, uploads, copies = count_calls(folder, given.platform)

    print(
        f"A greedy round of depth {DEPTH} moves {whole.moved / 1e9:.2f} GB in "
        f"{whole.kernels:.0f} kernels, with {waits:.1f} waits and {uploads:.1f} uploads"
    )
    print(f"With the toy's two layers in each model, it also makes {copies:.0f} small copies")
    whole += Cost(kernels=copies)
    for card in CARDS:
        plain = 1 / _seconds(card, passes[2], waits=1, uploads=2)
        speculative = TOKENS_A_ROUND / _seconds(card, whole, waits, uploads)
        print(f"Modelled, {card}: {plain:.0f} tokens/s plain, and {speculative:.0f} speculative")


def _seconds(card: str, cost: Cost, waits: float, uploads: float) -> float:
    bandwidth, kernel, wait, upload = CARDS[card]
    overhead = cost.kernels * kernel + waits * wait + uploads * upload
    return cost.moved / (BANDWIDTH_USED * bandwidth * 1e9) + overhead / 1e6


if __name__ == "__main__":
    main()
