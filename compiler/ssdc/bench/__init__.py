"""Measuring a bundle's modes side by side."""
