"""A GGUF file, read as the checkpoint that it was converted from."""
