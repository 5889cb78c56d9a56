"""MONAI transforms: loading, prompts, training pairs, reconstruction and scoring."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.transforms.drr import *
    from monai_ebp.transforms.film_loading import *
    from monai_ebp.transforms.film_report import *
    from monai_ebp.transforms.film_scores import *
    from monai_ebp.transforms.label_map import *
    from monai_ebp.transforms.lateral import *
    from monai_ebp.transforms.loading import *
    from monai_ebp.transforms.on_keys import *
    from monai_ebp.transforms.organ_scores import *
    from monai_ebp.transforms.pairs import *
    from monai_ebp.transforms.prompts import *
    from monai_ebp.transforms.reconstruction import *
    from monai_ebp.transforms.refinement import *
    from monai_ebp.transforms.surfaces import *
    from monai_ebp.transforms.training_case import *
    from monai_ebp.transforms.unprojection import *
    from monai_ebp.transforms.wide_view import *
else:
    __getattr__ = lazy_names(__name__)
