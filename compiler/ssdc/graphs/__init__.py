"""The ONNX graphs of a bundle. docs/bundle.md describes their inputs and outputs."""
