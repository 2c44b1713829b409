"""Recipes: the YAML files that say what to build."""

from ssdc.recipe.reader import read_recipe
from ssdc.recipe.schema import DraftSection, ModelSection, Recipe, Speculation, json_schema
from ssdc.recipe.values import NamedPlatform, PlatformName, Precision, read_size

__all__ = [
    "DraftSection",
    "ModelSection",
    "NamedPlatform",
    "PlatformName",
    "Precision",
    "Recipe",
    "Speculation",
    "json_schema",
    "read_recipe",
    "read_size",
]
