"""Quantised matrices: rounding weights or keeping their levels, and multiplying by either."""
