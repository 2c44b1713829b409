# Qwen3 8B with an EAGLE-3 head in the layout of `speculators`, for a GPU of 16 GB.
target:
  model: Qwen/Qwen3-8B
  precision: int8
draft:
  model: RedHatAI/Qwen3-8B-speculator.eagle3
  kind: eagle3
  precision: fp16
context: 4096
platform: tensorrt
memory: 16GB
