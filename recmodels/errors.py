"""The errors that a user can correct."""

from pathlib import Path


class ModelError(Exception):
    """A mistake in a dataset folder, a model, its settings or the environment. The message gives the remedy."""


class DivergenceError(ModelError):
    """The loss became infinite or NaN."""


def check_format_version(folder: Path, version: int, newest_known: int) -> None:
    """Refuse a folder that a later release wrote in a newer format."""
    if version > newest_known:
        raise ModelError(
            f"{folder} has format version {version}, and this recmill reads up to {newest_known}.\nUpgrade recmill."
        )
