"""The operators that the runtime has CPU kernels for, each with its definition in standard ONNX."""
