"""The one exception that users are meant to read."""

__all__ = ["InputError"]


class InputError(ValueError):
    """A file, prompt or setting that cannot be used. The message is one line and names the cause."""
