# SmolLM2 1.7B with the 135M model as its draft, on a Jetson Orin Nano 8 GB. Neither model is gated.
target:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  precision: int8
draft:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: int8
context: 2048
platform: jetpack6 # on JetPack 7.2 and later, tensorrt
memory: 5.5GiB # the system shares the 8 GB
engine_size: 512MiB
