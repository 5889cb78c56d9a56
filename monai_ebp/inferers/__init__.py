"""MONAI inferers: shell iteration for CT, and sampling for X-rays."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.inferers.boundary import *
    from monai_ebp.inferers.box_finder import *
    from monai_ebp.inferers.coarse import *
    from monai_ebp.inferers.detail import *
    from monai_ebp.inferers.iteration import *
    from monai_ebp.inferers.memory import *
    from monai_ebp.inferers.outline import *
    from monai_ebp.inferers.pivot_grid import *
    from monai_ebp.inferers.prompted import *
    from monai_ebp.inferers.scene import *
    from monai_ebp.inferers.unprojection import *
    from monai_ebp.inferers.zooming import *
else:
    __getattr__ = lazy_names(__name__)
