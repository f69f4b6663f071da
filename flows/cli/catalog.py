"""recmill recipes and models"""

from flows.api import recipes as api
from flows.cli.output import print_rows


def recipes() -> None:
    """List the built-in recipes.

    Example: recmill recipes
    """
    print_rows([["recipe", "what it is"], *api.recipes().items()])


def models() -> None:
    """List the built-in and the installed models.

    Example: recmill models
    """
    print_rows([["model", "what it is"], *api.models().items()])
