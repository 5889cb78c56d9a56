"""The inference of two of the MONAI model zoo's bundles, as peers for timing.

The weights are random, which does not change the time, and biased to background, so that the mask compresses as fast
as a real one.
"""

import torch
from monai import transforms
from monai.inferers import SlidingWindowInferer
from monai.networks.nets import SegResNet, UNet


def _loading(spacing_mm):
    return [
        transforms.LoadImaged("image", ensure_channel_first=True),
        transforms.Orientationd("image", "RAS", labels=None),
        transforms.Spacingd("image", spacing_mm, mode="bilinear"),
    ]


def _pipeline(preprocessing, network, inferer, postprocessing, output_dir, device):
    network.to(device).eval()
    save = transforms.SaveImaged("pred", output_dir=output_dir, resample=False, print_log=False)
    postprocessing = transforms.Compose([transforms.Activationsd("pred", softmax=True), *postprocessing, save])

    @torch.no_grad()
    def run(scan):
        item = preprocessing({"image": scan})
        postprocessing({**item, "pred": inferer(item["image"][None].to(device), network)[0]})

    return run


def zoo_spleen(output_dir, device):
    """spleen_ct_segmentation, as a function of a scan's path."""
    network = UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch")
    network.model[-1][-1].conv.unit0.conv.bias.data[0] = 100
    scaling = transforms.ScaleIntensityRanged("image", -57, 164, 0, 1, clip=True)
    before = transforms.Compose([*_loading((1.5, 1.5, 2.0)), scaling])
    after = [
        transforms.Invertd("pred", before, "image", nearest_interp=False, device=device),
        transforms.AsDiscreted("pred", argmax=True),
    ]
    inferer = SlidingWindowInferer((96, 96, 96), sw_batch_size=4, overlap=0.5)
    return _pipeline(before, network, inferer, after, output_dir, device)


def zoo_whole_body(output_dir, device):
    """wholeBody_ct_segmentation at 3 mm, as a function of a scan's path."""
    network = SegResNet(3, 32, 1, 105, blocks_down=(1, 2, 2, 4), blocks_up=(1, 1, 1))
    network.conv_final[-1].conv.bias.data[0] = 100
    scaling = [transforms.NormalizeIntensityd("image", nonzero=True), transforms.ScaleIntensityd("image", -1.0, 1.0)]
    before = transforms.Compose([*_loading((3.0, 3.0, 3.0)), *scaling])
    after = [
        transforms.AsDiscreted("pred", argmax=True),
        transforms.Invertd("pred", before, "image", nearest_interp=True, device=device),
    ]
    inferer = SlidingWindowInferer((96, 96, 96), sw_batch_size=1, overlap=0.25, mode="gaussian")
    return _pipeline(before, network, inferer, after, output_dir, device)
