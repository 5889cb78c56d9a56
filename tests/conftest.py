import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from pydicom import Dataset, dcmread
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, generate_uid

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


@pytest.fixture(scope="session")
def write_dicom():
    """`write_dicom(folder, hu, voxel_to_ras, ...)` stores (X, Y, Z) HU as a series and returns its files by slice."""

    def write(folder, hu, affine, slope=1.0, intercept=-1024.0, number=2, **tags):
        folder.mkdir(parents=True, exist_ok=True)
        lps = np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine
        spacing = np.linalg.norm(lps[:3, :2], axis=0)
        series, files = generate_uid(), []
        for index, shuffled in enumerate(np.random.default_rng(0).permutation(hu.shape[2])):
            header = Dataset()
            header.SOPClassUID, header.SOPInstanceUID, header.Modality = CTImageStorage, generate_uid(), "CT"
            header.PatientName, header.PatientID, header.PatientBirthDate = "Secret^Sam", "SECRET-ID", "19510203"
            header.SeriesInstanceUID, header.SeriesNumber, header.InstanceNumber = series, number, int(shuffled)
            header.ImagePositionPatient = (lps @ [0, 0, index, 1])[:3].round(5).tolist()
            header.ImageOrientationPatient = (lps[:3, :2] / spacing).T.ravel().round(8).tolist()
            header.PixelSpacing = spacing[::-1].round(8).tolist()
            header.RescaleSlope, header.RescaleIntercept = slope, intercept
            stored = np.rint((hu[:, :, index].T - intercept) / slope).astype(np.int16)
            header.set_pixel_data(stored, "MONOCHROME2", 16)
            header.update(tags)
            files.append(folder / f"S{number}I{shuffled}")
            header.save_as(files[-1], enforce_file_format=True)
        return files

    return write


@pytest.fixture(scope="session")
def write_enhanced(write_dicom, tmp_path_factory):
    """`write_enhanced(path, hu, voxel_to_ras, ...)` stores one file, its slices reversed and of two slopes."""

    def group(**sequences):
        item = Dataset()
        for name, tags in sequences.items():
            setattr(item, name, [Dataset()])
            getattr(item, name)[0].update(tags)
        return item

    def write(path, hu, affine, **tags):
        slices = [dcmread(file) for file in reversed(write_dicom(tmp_path_factory.mktemp("classic"), hu, affine))]
        header = slices[0]
        header.PerFrameFunctionalGroupsSequence = [
            group(
                PlanePositionSequence={"ImagePositionPatient": each.pop(0x00200032).value},
                PixelValueTransformationSequence={"RescaleSlope": 1 / (1 + index % 2), "RescaleIntercept": -1024},
            )
            for index, each in enumerate(slices)
        ]
        header.SharedFunctionalGroupsSequence = [
            group(
                PlaneOrientationSequence={"ImageOrientationPatient": header.ImageOrientationPatient},
                PixelMeasuresSequence={"PixelSpacing": header.PixelSpacing, "SliceThickness": 1},
            )
        ]
        del header.ImageOrientationPatient, header.PixelSpacing, header.RescaleSlope, header.RescaleIntercept
        header.set_pixel_data(
            np.stack([each.pixel_array * (1 + index % 2) for index, each in enumerate(slices)]), "MONOCHROME2", 16
        )
        header.update({"SOPClassUID": EnhancedCTImageStorage, **tags})
        header.save_as(path, enforce_file_format=True)
        return path

    return write
