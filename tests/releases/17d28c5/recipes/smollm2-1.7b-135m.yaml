# SmolLM2 1.7B on a CPU, with the 135M model as its draft.
target:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  precision: int8
draft:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: int8
context: 2048
platform: cpu
