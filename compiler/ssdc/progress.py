"""How a build says what it is doing. The runtime defines it, since it builds engines too."""

from ssdc_runtime.progress import Item, Progress

__all__ = ["Item", "Progress"]
