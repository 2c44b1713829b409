"""Trying on a GPU what its engines will be made of."""
