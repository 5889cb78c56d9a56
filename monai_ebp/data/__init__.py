"""Reading and writing scans, films and data sets."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.data.archives import *
    from monai_ebp.data.cases import *
    from monai_ebp.data.dataset_json import *
    from monai_ebp.data.film_pairs import *
    from monai_ebp.data.films import *
    from monai_ebp.data.fingerprints import *
    from monai_ebp.data.formats import *
    from monai_ebp.data.images import *
    from monai_ebp.data.itk_files import *
    from monai_ebp.data.labelled import *
    from monai_ebp.data.nifti import *
    from monai_ebp.data.organs import *
    from monai_ebp.data.pixel_sizes import *
    from monai_ebp.data.ranks import *
    from monai_ebp.data.search import *
    from monai_ebp.data.shapes import *
    from monai_ebp.data.sources import *
    from monai_ebp.data.stored import *
    from monai_ebp.data.stream import *
    from monai_ebp.data.suffixes import *
    from monai_ebp.data.tasks import *
    from monai_ebp.data.version import *
    from monai_ebp.data.volumes import *
    from monai_ebp.data.voxel_size import *
    from monai_ebp.data.writing import *
else:
    __getattr__ = lazy_names(__name__)
