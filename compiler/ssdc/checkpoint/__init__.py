"""Reading a model as its publisher stored it: files, weights, vocabulary and text settings."""
