"""Text in and out: the tokenizer, the chat template, and stop strings."""
