"""Handlers that write results, scores and logs."""

from typing import TYPE_CHECKING

from monai_ebp.lazy import lazy_names

if TYPE_CHECKING:
    from monai_ebp.handlers.case_printer import *
    from monai_ebp.handlers.case_writer import *
    from monai_ebp.handlers.file_writer import *
    from monai_ebp.handlers.piece_counter import *
    from monai_ebp.handlers.reconstruction import *
    from monai_ebp.handlers.schedule import *
    from monai_ebp.handlers.score_writer import *
    from monai_ebp.handlers.training_log import *
    from monai_ebp.handlers.validation import *
else:
    __getattr__ = lazy_names(__name__)
