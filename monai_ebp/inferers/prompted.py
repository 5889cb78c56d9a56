"""What the EBP inferers share: checking a scan, and reading its prompts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from monai_ebp.data.organs import choose_organs
from monai_ebp.data.volumes import check_ct
from monai_ebp.geometry.field import Field
from monai_ebp.networks.boundary import BoundaryNet
from monai_ebp.shells.organ import OrganShells, Prompt

__all__ = ["PROMPTS_KEY", "ShellInferer"]

PROMPTS_KEY = "ebp_prompts"
"""The key in a scan's meta for its list of ``Prompt``. Without it, every organ is looked for."""


class ShellInferer(Inferer):
    """Reads a scan's prompts and answers each. Subclasses say how."""

    names_known_organs = True
    """Whether a prompt's name must be one of the network's organs."""

    @torch.no_grad()
    def __call__(self, inputs: MetaTensor, network: BoundaryNet, *args: Any, **kwargs: Any) -> list[list[OrganShells]]:  # type: ignore[override]
        """Return the organs of each of (B, 1, X, Y, Z) scans in HU."""
        check_ct(inputs)
        prompts = inputs.meta.get(PROMPTS_KEY)
        prompts = [Prompt(name) for name in network.organs] if prompts is None else prompts
        if self.names_known_organs:
            prompts = [replace(p, organ=p.organ and min(choose_organs(network.organs, [p.organ]))) for p in prompts]
        device = next(network.parameters()).device
        affines = inputs.affine.view(-1, 4, 4).expand(len(inputs), 4, 4)
        results = []
        for scan, affine in zip(inputs.as_tensor()[:, 0], affines, strict=True):
            results.append(self.answer_all(network, Field(scan.to(device), affine), prompts))
        return results

    def answer_all(self, network: BoundaryNet, scan: Field, prompts: Sequence[Prompt]) -> list[OrganShells]:
        """Return the organ of each prompt in a scan in HU."""
        raise NotImplementedError
