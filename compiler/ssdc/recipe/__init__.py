"""Recipes: the YAML files that say what to build."""

from ssdc.recipe.reader import read_recipe
from ssdc.recipe.schema import DraftSection, ModelSection, Recipe, Speculation, json_schema

__all__ = ["DraftSection", "ModelSection", "Recipe", "Speculation", "json_schema", "read_recipe"]
