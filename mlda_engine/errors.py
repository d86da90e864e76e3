"""The exception for invalid user input."""


class InputError(ValueError):
    """An invalid file, frame or setting. The message is one line that names the cause."""
