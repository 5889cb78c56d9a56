import json

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from monai_ebp.benchmark.paint import main
from monai_ebp.data.painting.scans import paint_on_own_grid, paint_torso

SPACING = (6.0, 6.0, 6.0)
# BTCV value: centre and half-axes in mm, from the patient's left, back and feet.
OVALS = {
    6: ((225, 170, 190), (70, 70, 65)),
    1: ((65, 115, 200), (28, 38, 45)),
    2: ((220, 105, 90), (25, 25, 45)),
    3: ((95, 105, 100), (25, 25, 45)),
    7: ((110, 190, 200), (35, 30, 40)),
    8: ((150, 140, 150), (11, 11, 130)),
}


def shapes(values=OVALS):
    position = np.moveaxis(np.indices((80, 70, 72)), 0, -1) * 4.0
    labels = np.zeros(position.shape[:3], np.uint8)
    for value in values:
        centre, radii = OVALS[value]
        labels[np.linalg.norm((position - centre) / radii, axis=-1) < 1] = value
    return nib.Nifti1Image(labels, np.diag([4.0, 4, 4, 1])).as_reoriented([[0, -1], [1, 1], [2, 1]])


def paint(phase, seed=0):
    return [np.asarray(part.dataobj) for part in paint_torso(shapes(), phase, SPACING, np.random.default_rng(seed))]


def test_organs_keep_their_size_and_side_and_take_up_contrast():
    plain, labels = paint("none")
    for value, source in enumerate((1, 2, 3, 6), start=1):
        volume = 4 / 3 * np.pi * np.prod(OVALS[source][1])
        assert (labels == value).sum() * np.prod(SPACING) == pytest.approx(volume, rel=0.3)
    spleen, right_kidney, left_kidney, liver = (np.argwhere(labels == value)[:, 0].mean() for value in range(1, 5))
    assert max(spleen, left_kidney) < min(right_kidney, liver)
    assert 30 < np.median(plain[ndimage.binary_erosion(labels == 1)]) < 65
    portal, labels = paint("portal")
    assert 85 < np.median(portal[ndimage.binary_erosion(labels == 1)]) < 160
    assert portal.min() < -900 and portal.max() > 300


def test_a_seed_fixes_the_scan():
    assert np.array_equal(paint("arterial", 1)[0], paint("arterial", 1)[0])


def test_a_spleen_alone_is_painted_where_its_map_has_it():
    source = shapes([1])
    image, labels = paint_on_own_grid(source, "portal", SPACING, np.random.default_rng(0))
    assert np.array_equal(labels.dataobj, source.dataobj) and np.array_equal(image.affine, source.affine)
    inside = np.asarray(image.dataobj)[ndimage.binary_erosion(source.dataobj, iterations=2)]
    assert 85 < np.quantile(inside, 0.75) < 160 and inside.min() > 0  # lesions may darken much of it


def test_command_writes_an_msd_folder_without_excluded_maps(tmp_path, capsys):
    for name in ("kept", "held_out", "._kept"):
        shapes().to_filename(tmp_path / f"{name}.nii.gz")
    out = tmp_path / "out"
    options = [
        "--copies",
        "1",
        "--extremities",
        "2",
        "--exclude",
        "held_out",
        "--weight",
        "0.5",
        "--spacing-mm",
        "6",
        "6",
        "6",
    ]
    main([str(tmp_path), str(out), *options])
    entries = json.loads((out / "dataset.json").read_text())["training"]
    found = {entry["image"]: len(np.unique(nib.load(out / entry["label"]).dataobj)) - 1 for entry in entries}
    names = ("kept_painted0", "head_painted0", "legs_painted1")
    assert found == {f"./imagesTr/{name}.nii.gz": organs for name, organs in zip(names, (4, 0, 0), strict=True)}
    assert all(len(entry["organs"]) == 4 and entry["weight"] == 0.5 for entry in entries)
    with pytest.raises(SystemExit):
        main([str(tmp_path), str(out)])
    assert "already holds files" in capsys.readouterr().err
