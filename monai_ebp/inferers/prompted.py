"""What both EBP inferers share: reading a scan's prompts, and keeping its views between them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from monai_ebp.data.organs import choose_organs
from monai_ebp.geometry.field import Field
from monai_ebp.inferers.coarse import CoarseMap
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.organ import OrganShells, Prompt

__all__ = ["CACHE_KEY", "PROMPTS_KEY", "ShellInferer"]

PROMPTS_KEY = "ebp_prompts"
"""The key in a scan's meta for its list of ``Prompt``. Without it, every organ is looked for."""

CACHE_KEY = "ebp_cache"
"""Whoever keeps a scan loaded and unchanged may put an empty dict in its meta here, to make later prompts fast."""


class ShellInferer(Inferer):
    """Reads a scan's prompts and answers each. Subclasses say where the shells start."""

    @torch.no_grad()
    def __call__(self, inputs: MetaTensor, network: BoundaryNet, *args: Any, **kwargs: Any) -> list[list[OrganShells]]:  # type: ignore[override]
        """Return the organs of each of (B, 1, X, Y, Z) scans in HU."""
        prompts = inputs.meta.get(PROMPTS_KEY)
        prompts = [Prompt(name) for name in network.organs] if prompts is None else prompts
        prompts = [
            p if p.organ is None else replace(p, organ=min(choose_organs(network.organs, [p.organ]))) for p in prompts
        ]
        device = next(network.parameters()).device
        results = []
        affines = inputs.affine.view(-1, 4, 4).expand(len(inputs), 4, 4)
        for scan, affine in zip(inputs.as_tensor()[:, 0], affines, strict=True):
            cache = inputs.meta.get(CACHE_KEY, {}) if len(inputs) == 1 else {}
            # Loading other weights into the same network changes the fingerprint too.
            fingerprint = (id(network), float(sum(weight.sum() for weight in network.parameters())))
            if cache.get("network") != fingerprint:
                image = network.view(scan.to(device), affine)
                coarse = None if network.locator is None else CoarseMap.of(image, network.locator)
                cache.update(network=fingerprint, image=image, coarse=coarse)
            results.append([self.answer(network, cache["image"], cache["coarse"], prompt) for prompt in prompts])
        return results

    def answer(self, network: BoundaryNet, image: Field, coarse: CoarseMap | None, prompt: Prompt) -> OrganShells:
        """Return the shells for one prompt."""
        raise NotImplementedError
