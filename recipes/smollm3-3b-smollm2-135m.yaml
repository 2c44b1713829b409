# SmolLM3 has no smaller relative, so a SmolLM2 drafts for it, in its own vocabulary.
target:
  model: HuggingFaceTB/SmolLM3-3B
  precision: int8
draft:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: int8
  vocabulary: translate
context: 2048
platform: cpu
