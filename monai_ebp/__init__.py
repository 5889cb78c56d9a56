"""Organ masks from CT by Elastic Boundary Projection, and 3D masks from one X-ray, as MONAI bundles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monai_ebp.errors import InputError

if TYPE_CHECKING:
    from monai_ebp.api import outline, render_drr, segment, unproject

__all__ = ["InputError", "outline", "render_drr", "segment", "unproject"]


def __getattr__(name: str) -> Any:
    """Import the functions on first use: MONAI takes seconds to load, and `monai-ebp --help` does not need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("monai_ebp.api"), name)
