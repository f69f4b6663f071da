"""Define the error that recmill raises for problems that the user can fix."""


class RecmillError(Exception):
    """Reports a mistake in the input, the settings or the environment.

    The message's first line says what is wrong and where, and its second line says what to do.
    """
