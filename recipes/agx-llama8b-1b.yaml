# Llama 3.1 8B with Llama 3.2 1B as its draft, on a Jetson AGX Orin or Thor. Both models are gated.
target:
  model: meta-llama/Llama-3.1-8B-Instruct
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  model: meta-llama/Llama-3.2-1B-Instruct
  precision: int4
context: 8192
platform: tensorrt # before JetPack 7.2, jetpack6
memory: 24GiB # of the smallest AGX Orin's 32 GB
