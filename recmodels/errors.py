"""The error that a user can mend."""

from pathlib import Path


class ModelError(Exception):
    """A mistake in the dataset folder, the settings or the environment. The message gives the remedy."""


class DivergenceError(ModelError):
    """The loss became infinite or NaN."""


def check_format_version(folder: Path, version: int, newest_known: int) -> None:
    if version > newest_known:
        raise ModelError(
            f"{folder} has format version {version}, and this recmill reads up to {newest_known}.\nUpgrade recmill."
        )
