# For native.py. The smaller the models, the more of a round is the runtime's own.
target:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: int8
draft:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: int8
context: 512
platform: cpu
speculation:
  depth: 3
  nodes: 3
