"""The release that made a result."""

from functools import cache
from importlib.metadata import version

__all__ = ["package_version"]


@cache
def package_version() -> str:
    """The installed version, looked up once."""
    return version("monai-ebp")
