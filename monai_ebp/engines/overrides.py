"""Refusing the config overrides that MONAI would accept and then ignore."""

from __future__ import annotations

import difflib
import inspect
import os
import pydoc
import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser, ConfigWorkflow, ReferenceResolver, create_workflow

from monai_ebp.engines.failures import print_uncaught
from monai_ebp.errors import InputError

__all__ = ["check_overrides", "guard"]

_WORKFLOW_ARGUMENTS = {*inspect.signature(ConfigWorkflow).parameters}


def guard() -> None:
    """The first line of a config's ``initialize``: checks the overrides of the run that is starting.

    It lets None replace a number, as in ``--fold None``, which MONAI would drop. Under ``python -m monai.bundle`` it
    also makes an `InputError` end the process with its message alone.
    """
    if getattr(sys.modules["__main__"].__spec__, "name", None) == "monai.bundle.__main__":
        sys.excepthook = print_uncaught
    # MONAI merges the overrides into the config and keeps no record of them, so they are read from its call.
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is create_workflow.__code__:
            call = frame.f_locals
            check_overrides(call["config_file"], {**call["kwargs"], **call["_args"]})
            config = call["workflow_"].parser
            for key, value in call["kwargs"].items():
                if value is None and isinstance(config.get(key), int | float):
                    config[key] = None
            return


def check_overrides(config_files: str | Sequence[str], overrides: Mapping[str, Any]) -> None:
    """Refuse an override that sets nothing in `config_files`, or a file name that MONAI would evaluate."""
    config = ConfigParser(ConfigParser.load_config_files(config_files))
    for key, value in overrides.items():
        if key in _WORKFLOW_ARGUMENTS or key.startswith("_meta_"):
            continue
        parent, name = ReferenceResolver.split_id(key.removeprefix("+"), last=True)
        known = _settable(config, parent)
        if known is not None and name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise InputError(f"unknown setting --{key}: {hint}")
        if isinstance(value, str) and value.startswith(("$", "@")) and os.path.exists(value):
            raise InputError(f"--{key} {value} would be read as an expression: write ./{value} for the file")
        config[key.removeprefix("+")] = value


def _settable(config: ConfigParser, section_id: str) -> list[str] | None:
    """The names that mean something in one section of a config; None if any name may."""
    section = config.get(section_id)
    if not isinstance(section, dict):
        return None
    if not ConfigComponent.is_instantiable(section):
        return list(section)
    path = section["_target_"]
    target = pydoc.locate(str(config.get(path[1:]) if path.startswith("@") else path))
    if not callable(target):
        return None
    parameters = inspect.signature(target).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return [*parameters, *sorted(ConfigComponent.non_arg_keys)]
