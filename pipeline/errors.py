"""The error that a user can mend."""


class RecmillError(Exception):
    """A mistake in the input, the settings or the environment. The message names it and the remedy."""
