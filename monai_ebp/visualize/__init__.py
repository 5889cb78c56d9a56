"""Pictures of results."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.visualize.colours import *
    from monai_ebp.visualize.film_preview import *
    from monai_ebp.visualize.organ_preview import *
    from monai_ebp.visualize.results_page import *
else:
    __getattr__ = lazy_names(__name__)
