"""The networks of both bundles, their baselines, and checkpoints."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.networks.baselines import *
    from monai_ebp.networks.boundary import *
    from monai_ebp.networks.checkpoints import *
    from monai_ebp.networks.compact_unet import *
    from monai_ebp.networks.depth_unet import *
    from monai_ebp.networks.dilated_unet import *
    from monai_ebp.networks.eight_bit import *
    from monai_ebp.networks.locator import *
    from monai_ebp.networks.phiseg import *
    from monai_ebp.networks.pose import *
    from monai_ebp.networks.two_view_unet import *
    from monai_ebp.networks.unet_2d3d import *
    from monai_ebp.networks.unprojector import *
    from monai_ebp.networks.zoom import *
else:
    __getattr__ = lazy_names(__name__)
