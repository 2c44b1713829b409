# Llama 3.1 8B with its authors' EAGLE-3 head, for a GPU of 16 GB. The head is published only as a
# PyTorch file, so the build needs torch.
target:
  model: meta-llama/Llama-3.1-8B-Instruct
  precision: int8
draft:
  model: yuhuili/EAGLE3-LLaMA3.1-Instruct-8B
  kind: eagle3
  precision: fp16
context: 4096
platform: tensorrt
memory: 16GB
