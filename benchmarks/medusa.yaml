# docs/accuracy.md and docs/performance.md have the commands that train and measure these heads.
target:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  precision: int8
draft:
  model: ../artifacts/medusa-360m
  kind: medusa
platform: cpu
