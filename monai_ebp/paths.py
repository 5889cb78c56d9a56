"""Where the shipped bundles are."""

from pathlib import Path

__all__ = ["BUNDLES", "SAMPLE_CT"]

_PACKAGE = Path(__file__).resolve().parent

# A wheel holds them inside the package, and a checkout beside it.
BUNDLES = _PACKAGE / "bundles" if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent / "bundles"
SAMPLE_CT = BUNDLES / "ebp_organs" / "sample" / "lidc_0001.nii.gz"
