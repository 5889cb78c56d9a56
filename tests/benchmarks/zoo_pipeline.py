"""The MONAI model zoo's spleen_ct_segmentation inference, as a peer for timing: python zoo_pipeline.py SCAN OUT DEVICE

The weights are random, which does not change the time, and biased to background, so that the mask compresses as fast
as a real one.
"""

import sys
import time

import torch
from monai import transforms
from monai.inferers import SlidingWindowInferer
from monai.networks.nets import UNet


class ZooPipeline:
    def __init__(self, output_dir, device):
        self.device = device
        self.network = UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch")
        self.network.to(device).eval()
        self.network.model[-1][-1].conv.unit0.conv.bias.data[0] = 100
        self.inferer = SlidingWindowInferer((96, 96, 96), sw_batch_size=4, overlap=0.5)
        self.preprocessing = transforms.Compose(
            [
                transforms.LoadImaged("image", ensure_channel_first=True),
                transforms.Orientationd("image", "RAS", labels=None),
                transforms.Spacingd("image", (1.5, 1.5, 2.0), mode="bilinear"),
                transforms.ScaleIntensityRanged("image", -57, 164, 0, 1, clip=True),
            ]
        )
        self.postprocessing = transforms.Compose(
            [
                transforms.Activationsd("pred", softmax=True),
                transforms.Invertd("pred", self.preprocessing, "image", nearest_interp=False, device=device),
                transforms.AsDiscreted("pred", argmax=True),
                transforms.SaveImaged("pred", output_dir=output_dir, resample=False, print_log=False),
            ]
        )
        self.network_seconds = None

    @torch.no_grad()
    def __call__(self, scan):
        item = self.preprocessing({"image": scan})
        image = item["image"][None].to(self.device)
        start = time.perf_counter()
        item["pred"] = self.inferer(image, self.network)[0]
        item["pred"].flatten()[0].item()  # waits for a GPU
        self.network_seconds = time.perf_counter() - start
        self.postprocessing(item)


if __name__ == "__main__":
    ZooPipeline(*sys.argv[2:])(sys.argv[1])
