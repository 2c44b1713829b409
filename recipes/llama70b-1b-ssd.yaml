# Llama 3.3 70B on one 48 GB card, with Llama 3.2 1B drafting on a second. Both models are gated.
# Run it with `--mode ssd`, so that the two work at once.
target:
  model: meta-llama/Llama-3.3-70B-Instruct
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  model: meta-llama/Llama-3.2-1B-Instruct
  precision: fp16
  devices: [1]
context: 4096
platform: tensorrt
memory: 48GB
speculation:
  depth: 6
