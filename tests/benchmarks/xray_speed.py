"""Time 32 samples beside the 3D U-Net with dropout, and a training step beside its networks' passes alone.

python tests/benchmarks/xray_speed.py CHEST_DATASET [--device cuda --views 8]
"""

import argparse
import tempfile
from functools import partial

import torch
from monai.bundle import create_workflow
from timing import median_seconds

from monai_ebp.inferers.unprojection import UnprojectionInferer
from monai_ebp.networks.two_view_unet import TwoViewUNet
from monai_ebp.networks.unet_2d3d import UNet2d3d
from monai_ebp.paths import BUNDLES


def time_sampling(device):
    film, inferer = torch.rand(1, 1, 256, 256, device=device), UnprojectionInferer(32, check=False)
    ours, dropout = (
        median_seconds(partial(inferer, film, network.to(device).eval()), 1.0, warm=False)
        for network in (TwoViewUNet(), UNet2d3d(dropout=0.6))
    )
    print(f"32 samples: {ours:.4f} s; 3D U-Net with dropout: {dropout:.3f} s; {dropout / ours:.0f} times the speed")


def time_step(overlays, device, **settings):
    files = [str(BUNDLES / f"xray_unprojection/configs/{name}.json") for name in ("train", *overlays)]
    with tempfile.TemporaryDirectory() as folder:
        workflow = create_workflow(config_file=files, output_dir=folder, device=device, **settings)
        trainer = workflow.parser.get_parsed_content("train#trainer")
    objective, stream = trainer.objective, iter(trainer.stream)

    def passes(batch):
        trainer.optimizer.zero_grad()
        sum(objective.losses(batch).values()).backward()

    def step():
        passes(objective.draw(next(stream)))
        torch.nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
        trainer.optimizer.step()

    budget_s = 1.0 if device == "cuda" else 8.0
    alone = median_seconds(partial(passes, objective.draw(next(stream))), budget_s, warm=False)
    whole = median_seconds(step, budget_s, warm=False)
    name = "+".join(overlays) or "default"
    print(f"{name}: a step {whole:.4f} s; forward, losses and backward {alone:.4f} s; ratio {whole / alone:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--views", type=int, default=1)
    arguments = parser.parse_args()
    time_sampling(arguments.device)
    time_step([], arguments.device, dataset_dir=arguments.dataset_dir, views=arguments.views)
    for overlay in ("unet_dropout", "phiseg"):
        time_step([overlay], arguments.device, dataset_dir=arguments.dataset_dir)
