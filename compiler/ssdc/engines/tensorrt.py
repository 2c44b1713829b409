"""Building one engine with TensorRT-RTX, which needs no GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc.errors import BuildError


def import_tensorrt() -> Any:
    try:
        import tensorrt_rtx
    except ImportError as error:
        raise BuildError(
            'the platform rtx needs TensorRT-RTX: run `pip install ".[rtx]"` in the ssdc checkout'
        ) from error
    return tensorrt_rtx


class EngineBuilder:
    """Builds the engines of one bundle, and keeps what TensorRT warned of."""

    def __init__(self) -> None:
        self._trt = trt = import_tensorrt()
        self.version: str = trt.__version__
        self.messages: list[str] = []
        messages = self.messages

        class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.WARNING):
                    messages.append(message)

        self._logger = Logger()
        self._builder = trt.Builder(self._logger)

    def parse(self, onnx: Path) -> tuple[Any, Any]:
        """The network, and the parser, which owns the weights and must outlive the build."""
        trt = self._trt
        network = self._builder.create_network(
            1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        )
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(onnx)):
            errors = "; ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
            raise BuildError(f"TensorRT cannot read {onnx.name}: {errors}")
        return network, parser

    def build(self, folder: Path, graph: Mapping[str, Any], engine: Path) -> None:
        """Build a manifest's graph with one static profile for each shape that it runs at."""
        network, _parser = self.parse(folder / graph["onnx"])
        config = self._builder.create_builder_config()
        # CUDA graphs need memory that the runtime owns, and the graphs test for NaN.
        config.set_flag(self._trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        config.set_flag(self._trt.BuilderFlag.STRICT_NANS)
        for sizes in graph["profiles"]:
            profile = self._builder.create_optimization_profile()
            for name, port in graph["inputs"].items():
                shape = [sizes.get(size, size) for size in port["shape"]]
                profile.set_shape(name, shape, shape, shape)
            config.add_optimization_profile(profile)
        earlier = len(self.messages)
        plan = self._builder.build_serialized_network(network, config)
        if plan is None:
            reasons = "; ".join(self.messages[earlier:])
            raise BuildError(f"TensorRT could not build {graph['onnx']}: {reasons}")
        engine.write_bytes(plan)
