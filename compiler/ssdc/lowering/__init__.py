"""Lowerings: each turns a family's few operations into the operators one platform runs best."""
