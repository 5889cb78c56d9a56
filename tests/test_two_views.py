"""The shipped X-ray weights on views of the embedded CT: pairs, and X-rays that are stored or framed otherwise."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

import monai_ebp
from monai_ebp.cli import main
from monai_ebp.data.volumes import read_ct
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import save_stored
from monai_ebp.networks.depth_unet import DepthUNet
from monai_ebp.paths import SAMPLE_CT
from monai_ebp.transforms.drr import RenderDRR

PIXEL_MM = 2.0


@pytest.fixture(scope="module")
def views():
    """Both views as 8-bit pictures."""
    films = (RenderDRR(192, PIXEL_MM, view=view)(read_ct(SAMPLE_CT))[0].numpy().T for view in ("PA", "lateral"))
    return [Image.fromarray((255 * film / film.max()).astype(np.uint8)) for film in films]


def tensor(picture):
    return MetaTensor(np.array(picture).T[None])


def report(frontal, lateral=None, pixel_mm=PIXEL_MM, **settings):
    found = monai_ebp.unproject(tensor(frontal), pixel_mm, 2, lateral=lateral and tensor(lateral), **settings)
    return {**found.meta["report"]["structures"]["lung"], "notes": " ".join(found.meta["report"]["notes"])}


@pytest.fixture(scope="module")
def one_view(views):
    return report(views[0])


def test_a_lateral_view_facing_either_way_gives_the_ct_s_lungs_and_a_narrower_interval(views, one_view):
    ct = read_ct(SAMPLE_CT)
    air = ndimage.label(ct[0].numpy() < -400)[0]
    true_ml = np.bincount(air[(air > 0) & (air != air[0, 0, 0])]).max() * abs(float(ct.affine.det())) / 1000
    both = report(*views)
    assert both == report(views[0], ImageOps.mirror(views[1]))
    assert both["volume_ml"] == pytest.approx(true_ml, rel=0.1)
    assert np.ptp(both["interval_ml"]) < 0.7 * np.ptp(one_view["interval_ml"])
    assert both["notes"] == ""


def test_the_lateral_view_sets_the_depth(views):
    deep, shallow = (views[1].resize((int(192 * factor), 192)) for factor in (1.1, 0.85))
    assert report(views[0], deep)["volume_ml"] / report(views[0], shallow)["volume_ml"] == pytest.approx(1.29, abs=0.12)


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        (lambda frontal, lateral: (lateral,), "looks like a lateral view; give the frontal one"),
        (lambda frontal, lateral: (frontal, frontal), "not a lateral chest X-ray: it looks like a frontal view"),
        (lambda frontal, lateral: (frontal, lateral.resize((120, 120))), "does not match"),
        (lambda frontal, lateral: (frontal.rotate(40, Image.BILINEAR),), "turned"),
        (lambda frontal, lateral: (frontal.crop((0, 0, 96, 192)),), "half of a chest"),
    ],
)
def test_views_that_do_not_fit_are_refused(views, pair, cause):
    with pytest.raises(InputError, match=cause):
        report(*pair(*views))


def test_a_lettered_margin_or_a_slight_turn_keeps_the_volume(views, one_view):
    framed = ImageOps.expand(views[0], 30, 255)
    ImageDraw.Draw(framed).text((3, 3), "PA ERECT\n120 kV", fill=0)
    assert report(framed)["volume_ml"] == pytest.approx(one_view["volume_ml"], rel=0.02)
    assert report(views[0].rotate(12, Image.BILINEAR))["volume_ml"] == pytest.approx(one_view["volume_ml"], rel=0.1)


def test_a_chest_that_leaves_the_picture_is_cut_off(views, one_view):
    assert report(views[0].crop((0, 0, 192, 95)))["cut_off"]
    assert not one_view["cut_off"]


@pytest.mark.parametrize("facing", [ImageOps.mirror, Image.Image.copy])
def test_a_lateral_view_that_leaves_out_the_front_of_the_chest_is_cut_off(views, facing):
    found = report(views[0], facing(views[1].crop((70, 0, 192, 192))))
    assert found["cut_off"]
    assert "edge of the lateral" in found["notes"]


def test_views_that_may_not_match_get_the_interval_of_one(views, one_view):
    found = report(views[0], views[1].resize((157, 157)))
    assert "may not match" in found["notes"]
    assert np.divide(*found["interval_ml"]) == pytest.approx(np.divide(*one_view["interval_ml"]), abs=1e-3)


@pytest.mark.parametrize("pixel_mm", [0.5, 5])
def test_an_impossible_chest_has_no_volume(views, pixel_mm):
    found = report(views[0], pixel_mm=pixel_mm)
    assert [found[key] for key in ("volume_ml", "interval_ml", "left_volume_ml", "height_mm")] == [None] * 4
    assert "impossible chest" in found["notes"]


def test_a_mirrored_x_ray_keeps_its_volume_and_names_no_side(views, one_view):
    found = report(ImageOps.mirror(views[0]))
    assert found["volume_ml"] == pytest.approx(one_view["volume_ml"], rel=0.01)
    assert found["left_volume_ml"] is None
    assert "mirrored" in found["notes"]


def test_the_command_takes_a_lateral_view_and_a_table_of_pixel_sizes(views, tmp_path):
    views[0].save(tmp_path / "pa.png")
    views[1].resize((96, 96)).save(tmp_path / "side.png")
    (tmp_path / "sizes.csv").write_text(f"file,pixel_mm\npa,{PIXEL_MM}\nside.png,{2 * PIXEL_MM}\n")
    paths = [str(tmp_path / name) for name in ("pa.png", "side.png", "sizes.csv", "out")]
    assert main(["unproject", paths[0], "--lateral", paths[1], "--pixel-sizes", paths[2], "-o", paths[3]]) == 0
    with (tmp_path / "out" / "results.csv").open() as table:
        (row,) = csv.DictReader(table)
    expected = report(*views)
    for key in ("volume_ml", "right_volume_ml", "left_volume_ml", "height_mm", "projected_area_cm2"):
        assert float(row[key]) == pytest.approx(expected[key], rel=0.06)


def test_threads_give_the_same_result(views):
    def run(seed):
        torch.rand(1000)
        return monai_ebp.unproject(tensor(views[0]), PIXEL_MM, 3, seed=seed).meta["prob"]

    alone = [run(0), run(1)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(run, [0, 1] * 3)), alone * 3)
    assert not torch.equal(*alone)


def test_one_view_weights_of_format_1_open_and_refuse_a_lateral_view(views, tmp_path):
    network = DepthUNet(64, 32, volume_error=0.1)
    network.mean.bias.data += 10
    assert sum(value.numel() for value in network.state_dict().values()) == 1_783_037  # as release 0.1.0 stored them
    stored = {"network": "monai_ebp.networks.depth_unet.DepthUNet", "settings": {**network.settings, "structure": "a"}}
    save_stored({**stored, "model": network.state_dict(), "format_version": 1}, tmp_path / "model.pt")
    found = monai_ebp.unproject(tensor(views[0]), PIXEL_MM, 2, checkpoint=tmp_path / "model.pt").meta["report"]
    assert np.log(np.divide(*found["structures"]["a"]["interval_ml"])) == pytest.approx(-0.2, abs=1e-3)
    with pytest.raises(InputError, match="take no lateral view"):
        report(*views, checkpoint=tmp_path / "model.pt")
