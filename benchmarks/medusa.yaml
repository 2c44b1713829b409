# ssdc train benchmarks/medusa.yaml --text benchmarks/medusa_prompts.txt (see docs/training.md)
target:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  precision: int8
draft:
  model: ../artifacts/medusa-360m
  kind: medusa
platform: cpu
