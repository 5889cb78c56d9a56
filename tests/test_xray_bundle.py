"""The X-ray bundle from file to file: the shipped weights, and every overlay at a tiny size."""

import csv
import json

import nibabel
import numpy as np
import pytest
from monai.bundle import run
from PIL import Image
from scipy import ndimage

from monai_ebp.data.films import film_picture
from monai_ebp.data.volumes import read_ct
from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError
from monai_ebp.paths import BUNDLES, SAMPLE_CT
from monai_ebp.transforms.drr import RenderDRR

BUNDLE = BUNDLES / "xray_unprojection"
ENDINGS = ["seg.nii.gz", "prob.nii.gz", "report.json", "projection.png", "preview.png"]


def run_bundle(*configs, **settings):
    files = [str(BUNDLE / "configs" / f"{name}.json") for name in configs]
    with plain_errors():
        run(config_file=files, bundle_root=str(BUNDLE), device="cpu", **settings)


def lung_report(folder, case):
    return json.loads((folder / f"{case}_report.json").read_text())["structures"]["lung"]


def test_the_sample_film_gives_its_ct_s_lungs_the_same_every_time(tmp_path):
    for folder in ("first", "second"):
        run_bundle("inference", output_dir=tmp_path / folder)
    for ending in ENDINGS:
        first, second = ((tmp_path / each / f"lidc_0001_drr_{ending}").read_bytes() for each in ("first", "second"))
        assert first == second

    truth, mask = nibabel.load(SAMPLE_CT), nibabel.load(tmp_path / "first" / "lidc_0001_drr_seg.nii.gz")
    air = ndimage.label(np.asarray(truth.dataobj) < -400)[0]
    lungs = air == np.bincount(air[(air > 0) & (air != air[0, 0, 0])]).argmax()
    report = lung_report(tmp_path / "first", "lidc_0001_drr")
    assert report["volume_ml"] == pytest.approx(lungs.sum() * abs(np.linalg.det(truth.affine)) / 1000, rel=0.2)
    assert report["interval_ml"][0] < report["volume_ml"] < report["interval_ml"][1]
    centres = [
        nibabel.affines.apply_affine(image.affine, np.argwhere(values).mean(0))
        for image, values in [(truth, lungs), (mask, np.asarray(mask.dataobj))]
    ]
    assert centres[0][[0, 2]] == pytest.approx(centres[1][[0, 2]], abs=8)


def test_only_frontal_films_get_lungs_and_the_rest_are_listed(tmp_path):
    ct, films, out = read_ct(SAMPLE_CT), tmp_path / "films", tmp_path / "out"
    frontal = np.array(film_picture(RenderDRR((300, 260), 1.25)(ct)))
    images = {
        "frontal": frontal,
        "negative": 65535 - frontal,
        "upside_down": frontal[::-1],
        "lateral": np.array(film_picture(RenderDRR(256, 1.5, view="lateral")(ct))),
        "axial": (ct[0, :, :, 80].numpy().T[::-1, ::-1].clip(-1000, 400) + 1000).astype(np.uint16) * 40,
        "noise": np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8),
        "blank": np.zeros((200, 200), np.uint8),
    }
    films.mkdir()
    for name, pixels in images.items():
        Image.fromarray(pixels).save(films / f"{name}.png")
    with pytest.raises(InputError, match="6 of 7 cases failed") as failure:
        run_bundle("inference", dataset_dir=films, output_dir=out, samples=2)
    assert "axial.png: is not a frontal chest X-ray: it looks like a CT slice" in str(failure.value)
    assert {path.name for path in out.glob("*_*")} == {f"frontal_{ending}" for ending in ENDINGS}
    assert lung_report(out, "frontal")["found"]
    assert lung_report(out, "frontal")["volume_ml"] is None
    assert Image.open(out / "frontal_projection.png").size == (300, 260)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two tiny chests in MSD layout, and a folder with one film and its mask."""
    root = tmp_path_factory.mktemp("chest")
    for folder in ("imagesTr", "labelsTr", "films/images", "films/masks"):
        (root / folder).mkdir(parents=True)
    for case, top in [("a", 18), ("b", 20)]:
        label = np.zeros((24, 24, 24), np.uint8)
        label[4:10, 6:18, 5:top] = label[14:20, 6:18, 7:top] = 1
        hu = label.astype(np.int16) * -800
        hu[11:13, 3:6] = 600
        for folder, values in [("imagesTr", hu), ("labelsTr", label)]:
            nibabel.save(nibabel.Nifti1Image(values, np.diag([12, 12, 12, 1])), root / folder / f"{case}.nii.gz")
    (root / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "lung"}}))
    field = label.max(1).T.repeat(3, 0).repeat(3, 1)
    Image.fromarray(field * 255).save(root / "films/masks/film.png")
    Image.fromarray((np.indices(field.shape).sum(0) + 90 - 80 * field).astype(np.uint8)).save(
        root / "films/images/film.png"
    )
    return root


@pytest.mark.parametrize(
    ("overlays", "settings", "films"),
    [
        ([], {"target": [200, 3000], "structure": "bone"}, None),
        ([], {"target": "hu"}, None),
        ([], {"reconstructs": True, "shapes_dir": "$@dataset_dir / 'labelsTr'"}, "films"),
        (["unet"], {}, None),
        (["unet_dropout"], {}, None),
        (["unet_dropblock"], {}, None),
        (["phiseg"], {}, None),
        (["phiseg_no_fusion"], {}, None),
        (["phiseg_uda"], {}, "films/images"),
    ],
)
def test_each_model_trains_infers_and_evaluates(overlays, settings, films, data, tmp_path):
    tiny = {"size": 16, "width": 8, "epochs": 1, "epoch_length": 1, "cases_per_step": 1, "fold": "$None"}
    films_dir = films and data / films
    run_bundle("train", *overlays, dataset_dir=data, films_dir=films_dir, output_dir=tmp_path, **tiny, **settings)
    scoring = {"checkpoint": tmp_path / "model.pt", "output_dir": tmp_path / "scores", "samples": 2}
    run_bundle("inference", "evaluate", *overlays, dataset_dir=data, **scoring)
    with (tmp_path / "scores" / "cases.csv").open() as table:
        (row,) = csv.DictReader(table)
    assert row["structure"] == settings.get("structure", settings.get("target", "lung"))
    assert {"dice", "volume_ratio", "sample_dice_std", "sample_volume_ratio_std"} <= row.keys()
    assert nibabel.load(tmp_path / "scores" / "a_seg.nii.gz").shape == (16, 16, 16)
    if "target" not in settings:
        assert float(row["true_volume_ml"]) == pytest.approx(6 * 12 * (13 + 11) * 1.2**3, rel=0.25)
    if not overlays:
        run_bundle("inference", "evaluate", dataset_dir=data, with_lateral=True, **scoring)
        assert json.loads((tmp_path / "scores" / "a_report.json").read_text())["views"] == ["frontal", "lateral"]
    if films:
        run_bundle("inference", "evaluate_films", *overlays, dataset_dir=data / "films", **scoring)
        assert "area_ratio" in json.loads((tmp_path / "scores" / "summary.json").read_text())["structures"]["lung"]


def test_an_overlay_never_falls_back_on_the_shipped_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no such checkpoint"):
        run_bundle("inference", "phiseg")


def test_adaptation_without_films_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="films_dir"):
        run_bundle("train", "phiseg_uda", dataset_dir=data, output_dir=tmp_path)
