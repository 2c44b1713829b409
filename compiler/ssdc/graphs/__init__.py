"""Writing ONNX, and the graphs that hold no weights. docs/bundle.md describes their buffers."""
