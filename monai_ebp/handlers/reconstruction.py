"""The EBP paper's post-processing as handlers, for an engine whose ``state.output`` holds the inferer's shells."""

from collections.abc import Callable
from typing import Any

from ignite.engine import Engine
from monai.engines import IterationEvents
from monai.handlers import PostProcessing

from monai_ebp.transforms.reconstruction import FillAlphaShaped, KeepDensePointsd, KeepInnerShellsd

__all__ = ["AlphaShapeHandler", "DensePointsHandler", "InnerShellsHandler"]


class _TransformHandler(PostProcessing):
    """Runs a dictionary transform, whose arguments it takes by name. Handlers run in the order of their listing.

    Args:
        event: "MODEL_COMPLETED", after the engine's own post-processing, or "FORWARD_COMPLETED", before it.
    """

    transform_type: Callable[..., Any]

    def __init__(self, event: str = "MODEL_COMPLETED", **settings: Any) -> None:
        super().__init__(self.transform_type(**settings))
        self.event = IterationEvents[event].name

    def attach(self, engine: Engine) -> None:
        """Follow `engine`."""
        engine.add_event_handler(IterationEvents[self.event], self)


class InnerShellsHandler(_TransformHandler):
    """Runs `KeepInnerShellsd`: the minimum cut of the shell-IoU graph."""

    transform_type = KeepInnerShellsd


class DensePointsHandler(_TransformHandler):
    """Runs `KeepDensePointsd`: the kernel density of the ending points."""

    transform_type = KeepDensePointsd


class AlphaShapeHandler(_TransformHandler):
    """Runs `FillAlphaShaped`: the alpha shape, voxelised, filled and thinned."""

    transform_type = FillAlphaShaped
