"""Tiny checkpoints, and the independent references that tests compare with."""
