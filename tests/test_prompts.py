"""Clicks, boxes and rough masks with the shipped weights, on the real sample, through every front."""

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

import monai_ebp
from monai_ebp import InputError
from monai_ebp.cli import main
from monai_ebp.data.volumes import read_ct, read_label
from monai_ebp.inferers import OutlineInferer, shipped_network
from monai_ebp.inferers.coarse import CoarseMap
from monai_ebp.paths import BUNDLES
from monai_ebp.transforms import AttachPrompts, RefineMaskd, loading

HEART = [64, 126, 68, 121, 50, 95]


@pytest.fixture(scope="module")
def scan(sample_ct):
    return read_ct(sample_ct)


@pytest.fixture(scope="module")
def spleen(sample_mask):
    return read_label(sample_mask).numpy()[0] == 1


@pytest.fixture(scope="module")
def cyst(scan, sample_mask):
    """The sample with a ball of fluid in its liver, that ball, and its middle."""
    centre = deepest(read_label(sample_mask).numpy()[0] == 4)
    ball = np.linalg.norm(np.indices(scan.shape[1:]).T - centre, axis=-1).T < 10
    fluid = np.random.default_rng(0).normal(0, 8, ball.shape)
    return MetaTensor(torch.from_numpy(np.where(ball, fluid - 5, scan.numpy()[0]))[None], scan.affine), ball, centre


def deepest(mask):
    return [int(at) for at in np.unravel_index(ndimage.distance_transform_edt(mask).argmax(), mask.shape)]


def inside(mask):
    return mask.numpy()[0] > 0


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def as_mask(values, scan):
    return MetaTensor(torch.from_numpy(values.astype(np.uint8))[None], scan.affine.clone())


def test_clicks_are_obeyed_and_the_rest_stays_put(scan):
    before = inside(monai_ebp.segment(scan, "spleen"))
    rim = np.argwhere(ndimage.binary_dilation(before, iterations=3) & ~ndimage.binary_dilation(before, iterations=2))
    outside, within = rim[len(rim) // 2].tolist(), deepest(before)
    after = inside(monai_ebp.segment(scan, "spleen", points=[outside], background=[within]))
    assert after[tuple(outside)] and not after[tuple(within)]
    changed = np.argwhere(after != before)[:, None]
    assert (np.linalg.norm((changed - [outside, within]) * scan.pixdim.numpy(), axis=-1).min(1) < 70).all()
    assert np.array_equal(inside(monai_ebp.segment(scan, "spleen", points=[within])), before)


def test_a_further_click_neither_reads_nor_locates_again(sample_ct, spleen, monkeypatch):
    first = monai_ebp.segment(sample_ct, points=[deepest(spleen)])
    monkeypatch.setattr(loading, "read_ct", None)
    monkeypatch.setattr(CoarseMap, "of", None)
    assert dice(inside(monai_ebp.segment(sample_ct, "spleen", background=[[3, 3, 3]])), inside(first)) == 1
    assert monai_ebp.outline(sample_ct, HEART).any()


def test_a_scan_that_changed_in_place_is_looked_at_afresh(scan, spleen):
    own = scan.clone()
    assert monai_ebp.segment(own, "spleen", background=[[3, 3, 3]]).any()
    own.as_tensor().numpy().fill(-1000)  # torch does not notice this
    assert not monai_ebp.segment(own, "spleen", background=[[3, 3, 3]]).any()


def test_a_box_gets_an_organ_s_name_only_if_it_holds_one(scan, spleen):
    assert not monai_ebp.segment(scan, box=HEART).any()
    box = [end for side in ndimage.find_objects(spleen.astype(int))[0] for end in (side.start, side.stop)]
    assert list(monai_ebp.segment(scan, box=box).meta["report"]["structures"]) == ["spleen"]


def test_every_front_outlines_a_cyst_alike(cyst, tmp_path):
    image, ball, centre = cyst
    box, path = [end for at in centre for end in (at - 9, at + 10)], tmp_path / "cyst.nii"
    nib.Nifti1Image(image.numpy()[0].astype(np.int16), image.affine.numpy()).to_filename(path)
    mask = inside(monai_ebp.outline(path, box, background=[[1, 2, 3]]))
    assert dice(mask, ball) > 0.85
    assert dice(inside(monai_ebp.outline(image, points=[centre])), ball) > 0.75

    assert main(["outline", str(path), "-o", str(tmp_path / "a"), f"--box={box}", "--background", "1", "2", "3"]) == 0
    root = BUNDLES / "ebp_organs"
    configs = [str(root / "configs" / name) for name in ("inference.json", "outline.json")]
    settings = {"dataset_dir": str(path), "output_dir": str(tmp_path / "b"), "box": box, "background": [[1, 2, 3]]}
    monai.bundle.run(config_file=configs, bundle_root=str(root), **settings)
    for front in "ab":
        assert np.array_equal(nib.load(tmp_path / front / "cyst_seg.nii.gz").get_fdata(), mask)


def test_rough_masks_are_moved_onto_the_boundary_and_keep_their_values(cyst, spleen):
    image, ball, _ = cyst
    rough = 7 * ndimage.binary_dilation(spleen, iterations=2) + 2 * np.roll(ball, 3, 0)
    refined = RefineMaskd()({"image": image, "pred": as_mask(rough, image)})["pred"].numpy()[0]
    for value, truth in ((7, spleen), (2, ball)):
        assert dice(refined == value, truth) > dice(rough == value, truth) + 0.04


def test_a_click_edits_a_given_mask_only_near_it(scan, spleen):
    notch = np.linalg.norm(np.indices(spleen.shape).T - deepest(spleen), axis=-1).T < 7
    edited = inside(monai_ebp.outline(scan, points=[deepest(spleen)], mask=as_mask(spleen & ~notch, scan)))
    assert (edited & notch & spleen).sum() > 0.9 * (notch & spleen).sum()
    far = ~ndimage.binary_dilation(notch, iterations=12)
    assert np.array_equal(edited[far], spleen[far])


def test_senseless_prompts_get_one_line(scan, spleen):
    elsewhere = as_mask(spleen[:50, :50], scan) + 1
    elsewhere.affine[:3, 3] += 5000
    for prompts, cause in [
        ({}, "needs a box"),
        ({"background": [[1, 1, 1]]}, "background clicks need"),
        ({"points": [[1, 1, 999]]}, "outside the scan"),
        ({"points": [[9, 9, 9]], "background": [[9.2, 9, 9]]}, "both inside and outside"),
        ({"mask": as_mask(0 * spleen, scan)}, "is empty"),
        ({"mask": elsewhere}, "does not overlap"),
    ]:
        with pytest.raises(InputError, match=cause) as caught:
            monai_ebp.outline(scan, **prompts)
        assert "\n" not in str(caught.value)


def test_a_name_alone_outlines_nothing_and_says_why(scan):
    with pytest.raises(InputError, match="needs a box"):
        OutlineInferer()(AttachPrompts()(scan, "tail")[None], shipped_network(torch.device("cpu")))
