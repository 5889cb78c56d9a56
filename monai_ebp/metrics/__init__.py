"""Scores of masks, shells and volumes."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.metrics.overlap import *
    from monai_ebp.metrics.shell_plots import *
    from monai_ebp.metrics.shell_quality import *
    from monai_ebp.metrics.summary import *
    from monai_ebp.metrics.unprojection import *
    from monai_ebp.metrics.volume_ratio import *
else:
    __getattr__ = lazy_names(__name__)
