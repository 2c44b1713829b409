# Qwen3.5 2B with the MTP head of its own checkpoint as the draft, on a Jetson Orin Nano 8 GB.
target:
  model: Qwen/Qwen3.5-2B
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  kind: mtp
context: 4096
platform: jetpack6 # on JetPack 7.2 and later, tensorrt
memory: 5.5GiB # the system shares the 8 GB
engine_size: 512MiB
