"""Building one engine. TensorRT-RTX needs no GPU for it; TensorRT times kernels on the device."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ssdc_runtime.backends.cuda import CudaDevice, Gpu
from ssdc_runtime.backends.kernel_cache import KernelCacheFile
from ssdc_runtime.backends.tensorrt_library import import_tensorrt, log_of
from ssdc_runtime.errors import BuildError

# CUDA graphs need memory that the runtime owns, and the graphs test for NaN. Not every version
# has these flags.
_FLAGS = ("REQUIRE_USER_ALLOCATION", "STRICT_NANS")


class EngineBuilder:
    """Builds for `gpu`, or with none for every RTX card. Keeps what TensorRT warned of."""

    def __init__(self, platform: str = "rtx", gpu: Gpu | None = None) -> None:
        self._trt = import_tensorrt(platform)
        self._log = log_of(self._trt)
        # Groups of layers are alike, so all but the first are built from remembered timings.
        self._timings = gpu and KernelCacheFile("timings", self._trt.__version__, gpu.name)
        self.messages: list[str] = []
        # What an engine must be loaded by, and on.
        self.identity: dict[str, Any] = {
            "tensorrt": self._trt.__version__,
            "gpu": gpu and gpu.name,
            "capability": gpu and gpu.capability,
        }
        self._on_device = CudaDevice(gpu.ordinal).current if gpu else nullcontext
        self._log.take()
        with self._on_device():
            self._builder = self._trt.Builder(self._log.logger)

    def parse(self, onnx: Path) -> tuple[Any, Any]:
        """The network, and the parser, which owns the weights and must outlive the build."""
        trt = self._trt
        network = self._builder.create_network(
            1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        )
        parser = trt.OnnxParser(network, self._log.logger)
        if not parser.parse_from_file(str(onnx)):
            errors = "; ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
            raise BuildError(f"TensorRT cannot read {onnx.name}: {errors}")
        return network, parser

    def build(self, folder: Path, graph: Mapping[str, Any], engine: Path) -> None:
        """Build a manifest's graph with one static profile for each shape that it runs at."""
        with self._on_device():
            self._build(folder, graph, engine)

    def _build(self, folder: Path, graph: Mapping[str, Any], engine: Path) -> None:
        network, _parser = self.parse(folder / graph["onnx"])
        config = self.configure(graph)
        timings = self._timings and _attach_timings(config, self._timings.read())
        engine.write_bytes(self.serialise(network, config, graph["onnx"]))
        if self._timings and timings is not None:
            self._timings.write(config.get_timing_cache().serialize())

    def serialise(self, network: Any, config: Any, name: str) -> Any:
        plan = self._builder.build_serialized_network(network, config)
        messages = self._log.take()
        if plan is None:
            raise BuildError(f"TensorRT could not build {name}: {'; '.join(messages)}")
        self.messages += messages
        return plan

    def configure(self, graph: Mapping[str, Any]) -> Any:
        config, flags = self._builder.create_builder_config(), self._trt.BuilderFlag
        for flag in _FLAGS:
            if hasattr(flags, flag):
                config.set_flag(getattr(flags, flag))
        config.clear_flag(flags.TF32)  # sampling sums probabilities in true fp32
        for sizes in graph["profiles"]:
            profile = self._builder.create_optimization_profile()
            for name, port in graph["inputs"].items():
                shape = [sizes.get(size, size) for size in port["shape"]]
                profile.set_shape(name, shape, shape, shape)
            config.add_optimization_profile(profile)
        return config


def _attach_timings(config: Any, saved: bytes) -> Any:
    """The timing cache, which must outlive the build. A damaged one is started again."""
    for content in (saved, b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None
