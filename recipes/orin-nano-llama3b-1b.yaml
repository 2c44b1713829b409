# Llama 3.2 3B with the 1B model as its draft, on a Jetson Orin Nano 8 GB. Both models are gated.
target:
  model: meta-llama/Llama-3.2-3B-Instruct
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  model: meta-llama/Llama-3.2-1B-Instruct
  precision: int4
context: 2048
platform: jetpack6 # on JetPack 7.2 and later, tensorrt
memory: 5.5GiB # the system shares the 8 GB
engine_size: 512MiB
