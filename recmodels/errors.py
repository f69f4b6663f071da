"""The error that a user can mend."""


class TrainingError(Exception):
    """A mistake in the dataset folder, the settings or the environment. The message gives the remedy."""
