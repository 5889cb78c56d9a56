from types import SimpleNamespace

import torch
from ignite.engine import Engine

from monai_ebp.geometry.field import Field
from monai_ebp.geometry.grid import VoxelGrid
from monai_ebp.handlers import PieceCounter
from monai_ebp.networks import ElasticBoundaryNet

GRID = VoxelGrid((80, 40, 120), torch.diag(torch.tensor([2.0, 2, 2, 1])).double())


def balls(radius_mm, level_mm, *places_mm):
    centres = torch.tensor([[place, 40.0, level_mm] for place in places_mm])
    return Field(radius_mm - (GRID.points_world()[..., None, :] - centres).norm(dim=-1).amin(-1), GRID.voxel_to_world)


def case(distances):
    labels = sum((distance.values > 0) * (organ + 1.0) for organ, distance in distances.items())
    return {"training_case": SimpleNamespace(distances=distances, labels=Field(labels, GRID.voxel_to_world))}


def test_only_organs_that_every_label_has_in_one_piece_are_entered():
    names = ["spleen", "gland", "kidneys", "unseen", "liver"]
    engine = Engine(lambda engine, batch: None)
    organs = {name: value for value, name in enumerate(names, 1)}
    engine.network = ElasticBoundaryNet(organs, calibration={"organs": {"liver": {"usual_ml": [1, 2]}}})
    first = {0: balls(30, 40, 40), 1: balls(8, 40, 120), 2: balls(25, 120, 40), 4: balls(30, 200, 40)}
    cases = [first, first | {2: balls(25, 120, 40, 120)}]
    engine.stream = SimpleNamespace(cached=[case(each) for each in cases])
    PieceCounter().attach(engine)
    engine.run([0])
    assert engine.network.settings["calibration"]["organs"] == {
        "spleen": {"one_piece": True},
        "gland": {"one_piece": False},
        "liver": {"usual_ml": [1, 2]},
    }
