# Llama 3.1 8B with Llama 3.2 1B as its draft, on an RTX card of 12 GB. Both models are gated.
target:
  model: meta-llama/Llama-3.1-8B-Instruct
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  model: meta-llama/Llama-3.2-1B-Instruct
  precision: int8
context: 4096
platform: rtx
memory: 11GiB
