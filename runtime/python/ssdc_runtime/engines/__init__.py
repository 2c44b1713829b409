"""Turning a bundle's ONNX graphs into TensorRT engines."""
