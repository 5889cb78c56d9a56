import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_ebp.engines.episodes import BoxStart, Episode, SurfaceStart
from monai_ebp.engines.joint_objective import JointObjective
from monai_ebp.engines.locator_objective import LocatorObjective
from monai_ebp.engines.optimizer import ConvolutionMuon
from monai_ebp.engines.shell_objective import ShellObjective
from monai_ebp.inferers.coarse import CoarseMap
from monai_ebp.networks.boundary import ElasticBoundaryNet, PaperBoundaryNet
from monai_ebp.shells.shells import Shells
from monai_ebp.simulation.cases import augment, crop_to_organ
from monai_ebp.transforms.pairs import RandPivotsd, SignedDistanced
from monai_ebp.transforms.training_case import PrepareTrainingCased, SplitOrgansd

ORGANS = {"ball": 3, "absent": 5}
AFFINE = torch.diag(torch.tensor([-2.0, 2.0, 3.0, 1.0]))
CENTRE = torch.tensor([-40.0, 40.0, 42.0])


def small_network():
    torch.manual_seed(0)
    sizes = {"widths": [16], "depths": [1], "locator_widths": [16], "locator_depths": [1]}
    return ElasticBoundaryNet(ORGANS, directions=[8, 12], **sizes)


def prepare(network, item):
    pivots = RandPivotsd(count=4096, inside=True, depth_mm=2.0, seed=0)
    return Compose(
        [SplitOrgansd(ORGANS), SignedDistanced("label", limit_mm=10), pivots, PrepareTrainingCased(network)]
    )(item)


def both_objectives(network, patch, augmented=True):
    parts = [ShellObjective(network, augmented=augmented), LocatorObjective(network, patch, unusual_share=0.0)]
    return JointObjective(network, parts)


def ball_case(network, radius_mm=20.0, **extra):
    voxels = torch.stack(torch.meshgrid(*map(torch.arange, (40, 40, 28)), indexing="ij"), -1)
    ball = ((voxels * AFFINE.diag()[:3] - CENTRE).norm(dim=-1) < radius_mm)[None]
    item = {"image": MetaTensor(ball * 220.0 - 100, AFFINE), "label": MetaTensor(ball.byte() * 3, AFFINE), **extra}
    return prepare(network, item)


def test_an_organ_with_no_voxel_is_unlabelled_unless_the_case_declares_it():
    network = small_network()
    assert ball_case(network)["training_case"].labelled.tolist() == [True, False]
    assert ball_case(network, labelled=list(ORGANS))["training_case"].labelled.tolist() == [True, True]


@pytest.mark.parametrize("seed", range(12))
def test_augmentation_keeps_image_labels_distances_and_pivots_together(seed):
    case = ball_case(small_network())["training_case"]
    before = case.image.values.clone()
    torch.manual_seed(seed)
    varied = augment(case)
    points = varied.labels.grid.points_world()
    inside = varied.labels.values > 0
    assert ((varied.distances[0].sample(points) > 0) != inside).sum() <= 0.02 * inside.sum()
    assert (varied.distances[0].sample(varied.pivots_world[0]) > 0).all()
    assert varied.image.sample(points[inside]).mean() > varied.image.sample(points[~inside]).mean() + 0.2
    assert torch.equal(case.image.values, before)


def test_some_augmented_scans_end_short_of_their_organs():
    label = torch.zeros(1, 12, 12, 90, dtype=torch.uint8)
    label[:, 3:9, 3:9, 40:50] = 3
    item = {"image": MetaTensor(label * 70.0 - 100, AFFINE), "label": MetaTensor(label, AFFINE)}
    case = prepare(small_network(), item)["training_case"]
    empty = [varied for varied in (augment(case) for _ in range(50)) if not varied.pivots_world]
    assert 3 <= len(empty) <= 20
    assert all(not varied.labels.values.any() and varied.labelled[0] for varied in empty)


def test_both_networks_learn_a_ball():
    network = small_network()
    objective, cases = both_objectives(network, [16, 16, 16], augmented=False), [ball_case(network)] * 2
    optimizer = ConvolutionMuon(network.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for step in range(100):
        optimizer.zero_grad()
        sum(objective(cases, step / 100).values()).backward()
        optimizer.step()
        schedule.step()
    image = cases[0]["training_case"].image
    with torch.no_grad():
        found = CoarseMap.of(image, network.eval().locator).probability(0, image.grid).values > 0.5
    ball = cases[0]["training_case"].labels.values > 0
    assert 2 * (found & ball).sum() / (found.sum() + ball.sum()) > 0.8
    for radius_mm in (16.0, 24.0):
        step_mm, _ = network.eval().steps(image, Shells.spheres(CENTRE[None], radius_mm, network.grid), 0)
        assert abs(radius_mm + float(step_mm.detach().mean()) - 20) < 3.5


@pytest.mark.parametrize(("progress", "radius_mm"), [(0.0, 5.6), (0.25, 4.3), (1.0, 3.0)])
def test_the_curriculum_goes_from_true_to_predicted_steps(progress, radius_mm):
    network = PaperBoundaryNet(ORGANS, directions=[8, 8], widths=[2, 4])
    torch.nn.init.zeros_(network.body.head.weight)
    torch.nn.init.constant_(network.body.head.bias, -1.0)
    episodes = []

    def start(case, organ, count, grid):
        episodes.append(Episode(case, organ, Shells.spheres(CENTRE.expand(count, 3), 4.0, grid), 5))
        return episodes[-1]

    ShellObjective(network, start=start, augmented=False)([ball_case(network)], progress)
    assert torch.allclose(episodes[0].shells.radii_mm, torch.tensor(radius_mm), atol=1e-3)


def test_episodes_are_at_different_steps_and_lose_their_collapsed_shells():
    network, episodes = PaperBoundaryNet(ORGANS, voxel_mm=2.0, directions=[8, 8], widths=[2, 4]), []

    def start(*arguments):
        episodes.append(BoxStart(radius_mm=4.0, steps=50)(*arguments))
        return episodes[-1]

    torch.manual_seed(0)
    objective, cases = ShellObjective(network, 8, 6, start, augmented=False), [ball_case(network)] * 2
    for _ in range(20):
        objective(cases, 0.0)
    assert len(episodes) == 6 and len({episode.remaining for episode in episodes}) > 2
    pivots = torch.cat([episode.shells.pivots_world for episode in episodes])
    assert 6 * 3 <= len(pivots) < 6 * 8
    assert (pivots - CENTRE).norm(dim=1).max() < 20 + 4 + 3


def test_a_thin_organ_gets_pivots_all_along_it_and_shells_near_it():
    label = torch.zeros(1, 60, 60, 40, dtype=torch.uint8)
    label[:, 30, 15:45, 15:22] = label[:, 29:32, 15:18, 15:22] = 3  # a blade 2 mm thick, with a thicker edge
    network = small_network()
    case = prepare(network, {"image": MetaTensor(label * 70.0, AFFINE), "label": MetaTensor(label, AFFINE)})[
        "training_case"
    ]
    assert case.pivots_world[0][:, 1].max() > 85
    torch.manual_seed(0)
    misses = []
    for _ in range(30):
        varied = augment(crop_to_organ(case, 0, 20.0), keep=0)
        assert varied.image.values.numel() < case.image.values.numel() / 4
        ends = SurfaceStart()(varied, 0, 5, network.grid).shells.ending_points()
        misses.append(varied.distances[0].sample(ends).abs())
    assert torch.stack(misses).median() < 1.5


def test_the_papers_pivots_fall_inside_and_outside_the_organ():
    network = small_network()
    shells = BoxStart(inner_share=0.25)(ball_case(network)["training_case"], 0, 800, network.grid).shells
    ball_in_box = 4 / 3 * torch.pi * 20**3 / 56**3
    assert ((shells.pivots_world - CENTRE).norm(dim=1) < 20).float().mean() == pytest.approx(
        0.25 + 0.75 * ball_in_box, abs=0.05
    )


def test_a_step_on_scans_without_organs_still_gives_every_weight_a_gradient():
    network = small_network()
    losses = both_objectives(network, [8, 8, 8])([ball_case(network, 0.0, labelled=list(ORGANS))] * 2, 0.0)
    sum(losses.values()).backward()
    assert all(
        weight.grad is not None and weight.grad.isfinite().all()
        for weight in [*network.body.parameters(), *network.locator.parameters()]
    )
