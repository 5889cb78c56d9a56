"""The EBP paper's post-processing as handlers, for an engine whose ``state.output`` holds the inferer's shells.

Each takes the arguments of the dictionary transform that it runs when the model has finished a case. Handlers run in
the order in which they are listed.
"""

from typing import Any

from monai.handlers import PostProcessing

from monai_ebp.transforms.reconstruction import FillAlphaShaped, KeepDensePointsd, KeepInnerShellsd

__all__ = ["AlphaShapeHandler", "DensePointsHandler", "InnerShellsHandler"]


class InnerShellsHandler(PostProcessing):
    """Runs `KeepInnerShellsd`: the minimum cut of the shell-IoU graph."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(KeepInnerShellsd(**settings))


class DensePointsHandler(PostProcessing):
    """Runs `KeepDensePointsd`: the kernel density of the ending points."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(KeepDensePointsd(**settings))


class AlphaShapeHandler(PostProcessing):
    """Runs `FillAlphaShaped`: the alpha shape, voxelised, filled and thinned."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(FillAlphaShaped(**settings))
