"""recmill recipes and models"""

from flows.cli.output import print_rows
from pipeline.config.recipe_file import built_in_recipes, recipe_description
from recmodels.registry import MODELS


def recipes() -> None:
    """List the built-in recipes.

    Example: recmill recipes
    """
    print_rows([["recipe", "what it is"], *([name, recipe_description(name)] for name in built_in_recipes())])


def models() -> None:
    """List the models. Each takes labels or ratings.

    Example: recmill models
    """
    print_rows([["model", "what it is"], *([name, entry.summary] for name, entry in MODELS.items())])
