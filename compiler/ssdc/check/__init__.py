"""Comparing a bundle with transformers. The runtime has the other checks."""
