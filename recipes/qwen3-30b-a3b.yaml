# Qwen3 30B-A3B, a mixture of experts, with Qwen3 0.6B as its draft, on one 48 GB card.
target:
  model: Qwen/Qwen3-30B-A3B
  precision: int8
draft:
  model: Qwen/Qwen3-0.6B
  precision: int4
context: 8192
platform: tensorrt
memory: 48GB
