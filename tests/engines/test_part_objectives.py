"""Each objective but the shells' teaches its own network, and no other."""

import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_ebp.engines import LocatorObjective, PoseObjective, ZoomObjective
from monai_ebp.networks import ElasticBoundaryNet
from monai_ebp.simulation.prompts import draw_click, rough_mask
from monai_ebp.transforms import AddWideViewd, PrepareTrainingCased, RandPivotsd, SignedDistanced, SplitOrgansd

SMALL = {"locator_widths": [8, 8], "locator_depths": [1, 1], "zoom_widths": [8, 8], "zoom_depths": [1, 1]}
BALL = (torch.stack(torch.meshgrid(*[torch.arange(32.0)] * 3, indexing="ij")) - 15.5).norm(dim=0) < 8


@pytest.mark.parametrize(
    ("part", "objective"),
    [
        ("locator", lambda network: LocatorObjective(network, (24, 24, 24), unusual_share=0.3)),
        ("detail", lambda network: LocatorObjective(network, (24, 24, 24), long_run=True, part="detail")),
        ("zoom", lambda network: ZoomObjective(network, 3, unnamed_share=0.4)),
        ("pose", lambda network: PoseObjective(network, 2)),
    ],
)
def test_the_loss_falls(part, objective):
    torch.manual_seed(0)
    network = ElasticBoundaryNet({"ball": 1}, zoom_shape=[24, 24, 16], pose=True, detail_mm=[2, 2, 3], **SMALL)
    affine = torch.diag(torch.tensor([3.0, 3, 3, 1]))
    steps = [AddWideViewd(), SplitOrgansd(network.organs), SignedDistanced("label", limit_mm=10)]
    prepare = Compose([*steps, RandPivotsd(count=256, inside=True, seed=0), PrepareTrainingCased(network)])
    item = prepare(
        {"image": MetaTensor(BALL[None] * 200.0 - 40, affine), "label": MetaTensor(BALL[None].byte(), affine)}
    )
    objective, optimizer, losses = objective(network), torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(sum(objective([item], 0.0).values()))
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-10:]) < sum(losses[:10])
    assert {name.split(".")[0] for name, weight in network.named_parameters() if weight.grad is not None} == {part}
    assert network.zoom.knows(0) == (part == "zoom")


def test_a_simulated_click_lies_in_an_error_and_has_the_true_class():
    torch.manual_seed(0)
    for _ in range(20):
        mask = rough_mask(BALL, BALL.float())
        if (click := draw_click(mask, BALL)) is not None:
            voxel = tuple(click[0][0].round().long())
            assert BALL[voxel] == click[1] != mask[voxel]
