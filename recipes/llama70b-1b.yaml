# Llama 3.3 70B with Llama 3.2 1B as its draft, on one 48 GB card. Both models are gated.
target:
  model: meta-llama/Llama-3.3-70B-Instruct
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  model: meta-llama/Llama-3.2-1B-Instruct
  precision: int8
context: 4096
platform: tensorrt
memory: 48GB
