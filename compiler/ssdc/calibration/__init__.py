"""Rounding a model to int4 with the help of sample text.

A plan needs only `needs`, `forms` and `choice`. The other modules import torch.
"""
