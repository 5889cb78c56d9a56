"""The bundle, the functions and the command, end to end with the shipped weights, on part of the real sample."""

import json
import subprocess
import sys

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from monai.transforms import LoadImage
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import monai_ebp
from monai_ebp import InputError, api
from monai_ebp.cli import main
from monai_ebp.engines.failures import plain_errors
from monai_ebp.paths import BUNDLES

ABDOMEN = np.s_[:, 20:150, :48]


def run_bundle(bundle="ebp_organs", root=None, **overrides):
    root = root or BUNDLES / bundle
    with plain_errors():
        monai.bundle.run(config_file=str(root / "configs" / "inference.json"), bundle_root=str(root), **overrides)


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


@pytest.fixture(scope="module")
def scan(tmp_path_factory, sample_ct):
    path = tmp_path_factory.mktemp("scan") / "scan.nii.gz"
    nib.load(sample_ct).slicer[ABDOMEN].to_filename(path)
    return path


@pytest.fixture(scope="module")
def spleen(scan):
    return monai_ebp.segment(scan, "spleen")


def test_the_function_finds_the_spleen_on_the_inputs_grid(scan, spleen, sample_mask):
    assert spleen.dtype == torch.uint8
    np.testing.assert_allclose(spleen.affine, nib.load(scan).affine)
    assert dice(spleen.numpy()[0] == 1, voxels(sample_mask)[ABDOMEN] == 1) > 0.85
    volume_ml = int(spleen.count_nonzero()) * np.prod(nib.load(scan).header.get_zooms()) / 1000
    assert spleen.meta["report"]["structures"]["spleen"]["volume_ml"] == pytest.approx(volume_ml, abs=0.1)
    assert list(scan.parent.iterdir()) == [scan]


def test_the_copied_bundle_the_command_and_a_tensor_give_the_same_files(tmp_path, scan, spleen, capsys):
    assert main(["bundles", str(tmp_path)]) == 0
    assert main(["bundles", str(tmp_path)]) == 1
    root, folders = tmp_path / "ebp_organs", [tmp_path / name for name in ("bundle", "command", "function")]
    run_bundle(root=root, dataset_dir=str(scan), output_dir=str(folders[0]), organs=["spleen"])
    assert main(["segment", str(scan), "-o", str(folders[1]), "--organs", "spleen"]) == 0
    monai_ebp.segment(LoadImage()(scan), ["Spleen"], output_dir=folders[2])

    files = [{path.name: path.read_bytes() for path in folder.glob("[!.]*")} for folder in folders]
    assert set(files[0]) == {"scan_seg.nii.gz", "scan_report.json", "scan_preview.png", "results.csv", "index.html"}
    assert files[0] == files[1]
    assert files[0]["results.csv"] == files[2]["results.csv"]
    for folder in folders:
        np.testing.assert_array_equal(voxels(folder / "scan_seg.nii.gz"), spleen.numpy()[0])
    printed = capsys.readouterr().out
    assert f"{spleen.meta['report']['structures']['spleen']['volume_ml']:,.0f} ml" in printed
    assert str(folders[1] / "scan_preview.png") in printed


def test_a_folder_of_awkward_files_gives_one_mask_and_lists_the_bad_file(tmp_path, scan, spleen, write_dicom, capfd):
    folder, image, hu = tmp_path / "$ scans", nib.load(scan), voxels(scan)
    write_dicom(folder / "series", np.where(hu == -1024, -3024, hu), image.affine)
    turned = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    holed = turned.get_fdata(dtype=np.float32)
    holed.flat[::20011] = np.nan
    in_metres = nib.Nifti1Image(holed[..., None], np.diag([1e-3] * 3 + [1]) @ turned.affine)
    in_metres.header.set_xyzt_units("meter")
    in_metres.to_filename(folder / "Zoë 1.2.nii")
    SimpleITK.WriteImage(SimpleITK.PermuteAxes(SimpleITK.ReadImage(scan), (1, 0, 2)), folder / "Zoë 1.2.nrrd")
    (folder / "._Zoë 1.2.nii").write_bytes(b"junk")
    (folder / "a cut.nii.gz").write_bytes(scan.read_bytes()[:9000])

    assert main(["segment", str(folder), "-o", str(folder), "--organs", "spleen"]) == 1
    heading, failure = capfd.readouterr().err.splitlines()
    assert "1 of 4 cases failed" in heading
    assert "a cut.nii.gz: is cut short" in failure

    masks = {path.name: nib.load(path) for path in folder.glob("*_seg.nii.gz")}
    assert set(masks) == {"series_seg.nii.gz", "Zoë 1.2_nii_seg.nii.gz", "Zoë 1.2_nrrd_seg.nii.gz"}
    np.testing.assert_allclose(masks["Zoë 1.2_nii_seg.nii.gz"].affine, in_metres.affine, atol=1e-7)
    for name, mask in masks.items():
        back = nib.orientations.ornt_transform(nib.io_orientation(mask.affine), nib.io_orientation(image.affine))
        assert dice(nib.apply_orientation(mask.dataobj, back) == 1, spleen.numpy()[0] == 1) >= 0.995, name
    for path in folder.glob("series_*"):
        assert b"secret" not in path.read_bytes().lower()


def test_an_oblique_and_sheared_scan_gives_the_same_anatomy(tmp_path, scan, spleen):
    axes = Rotation.from_euler("zy", [20, 6], degrees=True).as_matrix() @ [[1, 0, 0], [0, 1, 0.15], [0, 0, 1]]
    shape = np.array([170, 150, 72])
    new_to_old = nib.affines.from_matvec(axes, np.array(spleen.shape[1:]) / 2 - axes @ shape / 2)
    hu = ndimage.affine_transform(voxels(scan), new_to_old, output_shape=shape, order=1, mode="nearest")
    nib.Nifti1Image(hu, nib.load(scan).affine @ new_to_old).to_filename(tmp_path / "tilted.nii")
    mask = monai_ebp.segment(tmp_path / "tilted.nii", "spleen").numpy()[0].astype(np.float32)
    back = ndimage.affine_transform(mask, np.linalg.inv(new_to_old), output_shape=spleen.shape[1:], order=1)
    assert dice(back > 0.5, spleen.numpy()[0] == 1) > 0.93


def test_a_scan_of_air_has_no_organs_and_tensors_do_not_overwrite_each_other(tmp_path):
    for hu in (-1000.0, -990.0):
        air = monai.data.MetaTensor(torch.full((1, 32, 32, 32), hu), affine=torch.diag(torch.tensor([4.0, 4, 4, 1])))
        mask = monai_ebp.segment(air, output_dir=tmp_path)
        assert not mask.any()
        assert [entry["found"] for entry in mask.meta["report"]["structures"].values()] == [False] * 13
    assert sorted(path.name for path in tmp_path.glob("*.json")) == ["scan_2_report.json", "scan_report.json"]


def stored(values):
    def make(folder):
        nib.Nifti1Image(values, np.eye(4)).to_filename(folder / "a.nii")
        return folder / "a.nii"

    return make


def cut_short(folder):
    path = stored(AIR)(folder)
    path.write_bytes(path.read_bytes()[:-10])
    return path


AIR = np.full((8, 8, 8), -1000, np.int16)
REFUSED = {
    "no such file": (lambda folder: folder / "a.nii", {}),
    "a.nii: is cut short": (cut_short, {}),
    "a.nii: is a time series": (stored(np.stack([AIR, AIR], -1)), {}),
    "a.nii: is a 2D image": (stored(AIR[0]), {}),
    "a.nii: is not CT in Hounsfield": (stored(AIR / -2000), {}),
    "unknown organ 'splen'": (stored(AIR), {"organs": ["splen"]}),
    "is empty": (stored(AIR), {"box": [4, 4, 0, 5, 0, 5]}),
    "outside the scan": (stored(AIR), {"points": [[1, 2, 8]]}),
    "for another network": (stored(AIR), {"checkpoint": str(BUNDLES / "xray_unprojection" / "models" / "model.pt")}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_every_front_refuses_with_the_same_line_and_writes_no_result(tmp_path, capfd, cause):
    make, options = REFUSED[cause]
    path, out = make(tmp_path), tmp_path / "out"
    with pytest.raises(InputError, match=cause) as from_function:
        monai_ebp.segment(path, output_dir=out, **options)
    with pytest.raises(InputError) as from_bundle:
        run_bundle(dataset_dir=str(path), output_dir=str(out), **options)
    capfd.readouterr()
    assert main(["segment", str(path), "-o", str(out), *[f"--{key}={value}" for key, value in options.items()]]) == 1

    assert capfd.readouterr() == ("", f"error: {from_bundle.value}\n")
    assert str(from_bundle.value).endswith(str(from_function.value))
    assert "\n" not in str(from_bundle.value)
    assert {path.name for path in out.glob("[!.]*")} <= {"results.csv", "index.html"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ouput_dir", "x"], "--ouput_dir"),
        (["--box", "1", "two"], "voxel indices"),
        (["--points", "1,2"], "three indices"),
        (["--device", "cuda:99"], "not available"),
        (["--series", "$1/0"], "must not start with"),
    ],
)
def test_bad_arguments_get_one_line(tmp_path, scan, capfd, arguments, cause):
    assert main(["segment", str(scan), "-o", str(tmp_path), *arguments]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert not any(tmp_path.iterdir())


def test_the_function_takes_one_scan(tmp_path):
    for name in ("a.nii", "b.nii"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="holds 2 cases"):
        monai_ebp.segment(tmp_path)


def test_the_network_stays_loaded_until_its_file_changes(tmp_path):
    def network():
        return api.inference_config("ebp_organs", tmp_path / "model.pt").get_parsed_content("network_def")

    weights = (BUNDLES / "ebp_organs" / "models" / "model.pt").read_bytes()
    (tmp_path / "model.pt").write_bytes(weights)
    first = network()
    assert network() is first
    (tmp_path / "model.pt").write_bytes(weights)
    assert network() is not first


def test_a_drr_is_unprojected_alike_by_every_front(tmp_path, sample_ct):
    assert main(["drr", str(sample_ct), "-o", str(tmp_path), "--size", "128", "--pixel-mm", "3"]) == 0
    film, path = monai_ebp.render_drr(sample_ct, size=128, pixel_mm=3), tmp_path / "lidc_0001_drr.nii.gz"
    np.testing.assert_array_equal(voxels(path)[..., 0], film.numpy()[0])
    with Image.open(tmp_path / "lidc_0001_drr.png") as picture:
        assert np.corrcoef(np.ravel(picture), film.numpy()[0].T.ravel())[0, 1] > 0.9999

    assert main(["unproject", str(path), "-o", str(tmp_path / "command"), "--samples", "4"]) == 0
    run_bundle("xray_unprojection", dataset_dir=str(path), output_dir=str(tmp_path / "bundle"), samples=4)
    mask = monai_ebp.unproject(film, samples=4)
    assert mask.meta["prob"].shape == mask.shape
    for front in ("command", "bundle"):
        assert dice(voxels(tmp_path / front / "lidc_0001_drr_seg.nii.gz") == 1, mask.numpy()[0] == 1) > 0.999
        report = json.loads((tmp_path / front / "lidc_0001_drr_report.json").read_bytes())
        assert 2000 < report["structures"]["lung"]["volume_ml"] < 8000


def test_a_volume_is_refused_as_an_xray(tmp_path, scan, capfd):
    with pytest.raises(InputError, match="volume"):
        monai_ebp.unproject(scan)
    assert main(["unproject", str(scan), "-o", str(tmp_path)]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert str(scan) in line
    assert not any(tmp_path.glob("scan*"))


def test_help_loads_no_heavy_library():
    script = "import sys, atexit; from monai_ebp.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    words = subprocess.check_output([sys.executable, "-c", script, "segment", "--help"], text=True).split()
    assert "--organs" in words
    assert not {"torch", "monai", "numpy"} & set(words)
