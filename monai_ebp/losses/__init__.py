"""Losses for shells, the locator and unprojection."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.losses.hard_mining import *
    from monai_ebp.losses.partial_labels import *
    from monai_ebp.losses.sampled_likelihood import *
    from monai_ebp.losses.steps import *
else:
    __getattr__ = lazy_names(__name__)
