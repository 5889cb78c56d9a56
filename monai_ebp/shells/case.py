"""A labelled scan in the form that training samples from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monai_ebp.geometry.field import Field

__all__ = ["TrainingCase"]


@dataclass(frozen=True, eq=False)
class TrainingCase:
    """Organs are numbered by their place in the network's list, from 0.

    Args:
        image: the windowed scan, its axes nearest to right, anterior and superior.
        labels: 1 + the organ's number at each voxel of ``image``, and 0 elsewhere.
        labelled: (organs,) booleans. An organ that is not labelled may still lie among the zeros.
        distances: the signed distance near each organ that is present.
        pivots_world: for each such organ, (M, 3) points drawn evenly from inside it, on the CPU.
    """

    image: Field
    labels: Field
    labelled: Tensor
    distances: dict[int, Field]
    pivots_world: dict[int, Tensor]

    @property
    def nbytes(self) -> int:
        """The memory that the volumes take."""
        return sum(field.nbytes for field in (self.image, self.labels, *self.distances.values()))

    def to(self, device: torch.device | str) -> TrainingCase:
        """Return the case with its volumes on ``device``."""
        distances = {organ: field.to(device) for organ, field in self.distances.items()}
        image, labels, labelled = self.image.to(device), self.labels.to(device), self.labelled.to(device)
        return replace(self, image=image, labels=labels, labelled=labelled, distances=distances)
