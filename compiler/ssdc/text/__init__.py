"""The tokenizer and the chat template as tables, which give the C++ library its text."""
