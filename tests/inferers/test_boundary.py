"""From a scan to a label map, with a model that knows where the organs are in place of trained weights."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from scipy.spatial.transform import Rotation

from monai_ebp.errors import InputError
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.inferers.boundary import ElasticBoundaryInferer, PivotGridInferer
from monai_ebp.networks.boundary import ElasticBoundaryNet, PaperBoundaryNet
from monai_ebp.transforms.label_map import MakeLabelMapd
from monai_ebp.transforms.prompts import AttachPrompts
from monai_ebp.transforms.reconstruction import FillAlphaShaped, KeepDensePointsd, KeepInnerShellsd
from monai_ebp.transforms.surfaces import FuseShellsd, TrimSurfacesd

SHAPE, RADIUS_MM = (50, 50, 30), 30
DEFAULT = Compose([FuseShellsd(), TrimSurfacesd(), MakeLabelMapd()])
PAPER = Compose(
    [KeepInnerShellsd(), KeepDensePointsd(bandwidth_mm=2), FillAlphaShaped(alpha_mm=10, thinning_mm=2), MakeLabelMapd()]
)


def scan(turn=(0, 0, 0), centre=(24.5, 24.5, 14.5)):
    """A bright ball round the world's origin, which lies at the voxel `centre`, and its mask."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(turn).as_matrix() * [-1.8, 1.8, 3]
    affine[:3, 3] = -affine[:3, :3] @ centre
    ball = VoxelGrid(SHAPE, torch.from_numpy(affine)).points_world().norm(dim=-1)[None] < RADIUS_MM
    return MetaTensor(ball * 250.0 - 50, affine=affine), ball


def knowing(network, locator_bias=0.0):
    """The first organ is the ball and the second is nowhere. The locator thresholds the intensity."""

    def steps(image, shells, organ):
        step_mm = RADIUS_MM - shells.ending_points().norm(dim=-1) - 1000 * organ
        return step_mm.clamp(-network.step_mm, network.step_mm), None

    network.steps = steps
    if network.locator is not None:
        network.locator.forward = lambda x: torch.stack(
            [0 * x[:, 0], 9 * (x[:, 0] - 1) + locator_bias, 0 * x[:, 0] - 9], 1
        )
    if network.detail is not None:
        network.detail.forward = lambda x: torch.stack([0 * x[:, 0], 30 * (x[:, 0] - 1.06), 0 * x[:, 0] - 9], 1)
    if network.zoom is not None:
        network.zoom.forward = lambda inputs: (torch.stack([30 * (each.seen[0] - 1.06) for each in inputs]), None)
    return network


def segment(image, inferer, network, postprocessing, **prompt):
    image = AttachPrompts()(image, **prompt)
    item = postprocessing({"image": image, "pred": inferer(image[None], network)[0]})
    return item["pred"].as_tensor(), item["result"]["structures"]


def dice(found, truth):
    return float(2 * (found & truth).sum() / (found.sum() + truth.sum()))


@pytest.mark.parametrize(
    ("placement", "cut_off"), [({}, False), ({"turn": (0.4, -2, 0.9)}, False), ({"centre": (24.5, 24.5, 3)}, True)]
)
@pytest.mark.parametrize("detail_mm", [(), (2, 2, 3)])
def test_finds_the_ball_and_reports_the_other_organ_absent(placement, cut_off, detail_mm):
    image, ball = scan(**placement)
    network = knowing(ElasticBoundaryNet({"ball": 3, "absent": 5}, detail_mm=detail_mm))
    labels, report = segment(image, ElasticBoundaryInferer(pivots=12), network, DEFAULT)
    assert dice(labels == 3, ball) > 0.985
    assert report["ball"]["volume_ml"] == pytest.approx(int(ball.sum()) * 1.8 * 1.8 * 3 / 1000, rel=0.03)
    assert report["ball"]["cut_off"] == cut_off and report["ball"]["confidence"] > 0.9
    assert not report["absent"]["found"] and labels.unique().tolist() == [0, 3]


@pytest.mark.parametrize("prompt", [{"points": [[12, 24, 14]]}, {"box": [5, 45, 5, 45, 2, 28]}])
def test_a_prompt_works_where_the_locator_sees_nothing(prompt):
    image, ball = scan()
    network = knowing(ElasticBoundaryNet({"ball": 3, "absent": 5}, zoom_widths=(4,)), locator_bias=-99)
    labels, _ = segment(image, ElasticBoundaryInferer(pivots=12), network, DEFAULT, organs="ball", **prompt)
    assert dice(labels == 3, ball) > 0.985


def test_a_capped_lattice_still_reaches_the_whole_surface():
    image, ball = scan()
    network = knowing(PaperBoundaryNet({"ball": 3}, directions=(48, 48), widths=(2, 2)))
    labels, report = segment(image, PivotGridInferer(most_pivots=27), network, PAPER, box=[0, 50, 0, 50, 0, 30])
    assert report["ball"]["shells"] <= 27
    assert dice(labels == 3, ball) > 0.95


@pytest.mark.parametrize(
    ("inferer", "prompt", "message"),
    [
        (PivotGridInferer(), {}, "needs a box"),
        (PivotGridInferer(), {"organs": "brain"}, "unknown organ 'brain'"),
        (PivotGridInferer(), {"box": [5, 5, 0, 9, 0, 9]}, "is empty"),
        (PivotGridInferer(), {"points": [[0, 0, 30]]}, "outside the scan"),
        (ElasticBoundaryInferer(), {}, "no locator"),
    ],
)
def test_refuses_what_the_papers_model_cannot_answer(inferer, prompt, message):
    with pytest.raises(InputError, match=message):
        segment(scan()[0], inferer, PaperBoundaryNet({"ball": 3}, widths=(2, 2)), PAPER, **prompt)
