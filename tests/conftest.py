import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from monai_ebp.paths import SAMPLE_CT

# Each pytest-xdist worker keeps to one core. This comes before torch and numba are imported.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sample_ct():
    """The path of the embedded real CT."""
    return SAMPLE_CT


@pytest.fixture(scope="session")
def sample_mask():
    """The path of its model-labelled mask: 1 spleen, 2 right kidney, 3 left kidney, 4 liver."""
    return Path(__file__).parent / "assets" / "lidc_0001_mask.nii.gz"
