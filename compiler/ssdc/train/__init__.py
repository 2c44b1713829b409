"""Fitting Medusa heads to a target, from its own answers. Only calling `train` imports torch."""

from ssdc.train.result import Accuracy, Training
from ssdc.train.run import train

__all__ = ["Accuracy", "Training", "train"]
