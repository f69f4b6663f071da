"""Define what a module in pipeline/stages/encoders declares, and find those modules."""

import importlib
import pkgutil
from abc import abstractmethod
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pipeline.config.schema import Table
from pipeline.config.section import Section
from pipeline.stages import encoders
from pipeline.store.stage import Stage

if TYPE_CHECKING:
    from pipeline.config.recipe import Recipe
    from pipeline.stages.raw_inputs import RawInputs


class EncoderSettings(Section):
    """This is the recipe's section for a source of item vectors. The section is named after the subclass's module.

    A setting called `path` is a file or folder, relative to the recipe that names it.
    """

    # This names both the encoder's stage and its folder under embeddings/.
    name: ClassVar[str]
    # The stage writes these for the dataset folder, besides its item vectors.
    other_tables: ClassVar[tuple[Table, ...]] = ()

    @abstractmethod
    def stage(self, recipe: "Recipe", raw: "RawInputs", device: str) -> Stage | None:
        """Return the stage that writes the item vectors, or None if the encoder is off."""

    def portable(self) -> dict[str, Any]:
        """Return the settings without the paths of this machine."""
        return {name: "file" if isinstance(value, Path) else value for name, value in self}


@cache
def find_encoders() -> dict[str, type[EncoderSettings]]:
    """Import the modules in pipeline/stages/encoders, and return their settings classes by module name."""
    found = {}
    for _, name, _ in pkgutil.iter_modules(encoders.__path__):
        module = importlib.import_module(f"{encoders.__name__}.{name}")
        for member in vars(module).values():
            if (
                isinstance(member, type)
                and member.__module__ == module.__name__
                and issubclass(member, EncoderSettings)
            ):
                found[name] = member
    return found
