"""The trainer, the evaluator and the objectives that they run."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.engines.episodes import *
    from monai_ebp.engines.evaluator import *
    from monai_ebp.engines.failures import *
    from monai_ebp.engines.false_finds import *
    from monai_ebp.engines.film_batches import *
    from monai_ebp.engines.joint_objective import *
    from monai_ebp.engines.locator_objective import *
    from monai_ebp.engines.optimizer import *
    from monai_ebp.engines.overrides import *
    from monai_ebp.engines.pose_objective import *
    from monai_ebp.engines.shell_objective import *
    from monai_ebp.engines.starting_network import *
    from monai_ebp.engines.trainer import *
    from monai_ebp.engines.training_folder import *
    from monai_ebp.engines.unprojection_objective import *
    from monai_ebp.engines.zoom_objective import *
else:
    __getattr__ = lazy_names(__name__)
