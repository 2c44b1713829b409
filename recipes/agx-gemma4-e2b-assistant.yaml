# Gemma 4 E2B with its assistant as the draft, on a Jetson AGX Orin or an Orin NX 16 GB.
target:
  model: google/gemma-4-E2B-it
  precision: int4
  calibration: none  # auto keeps much more quality, and --dry-run says how long it takes
draft:
  model: google/gemma-4-E2B-it-assistant
  precision: int8
context: 8192
platform: jetpack6 # on JetPack 7.2 and later, tensorrt
memory: 12GiB # the system shares the rest
