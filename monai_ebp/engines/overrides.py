"""Refusing the settings that MONAI would accept and then ignore.

MONAI tells a config nothing of its overrides, so those of ``python -m monai.bundle run`` are read from ``sys.argv``.
"""

from __future__ import annotations

import difflib
import inspect
import os
import pydoc
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import fire
from monai.bundle import ConfigComponent, ConfigParser, ConfigWorkflow, ReferenceResolver

from monai_ebp.engines.failures import print_uncaught
from monai_ebp.errors import InputError

__all__ = ["check_overrides", "guard", "unless_none"]

_WORKFLOW_ARGUMENTS = {*inspect.signature(ConfigWorkflow).parameters, "workflow_name"}
_WORDS_FOR_FALSE = ("false", "no", "off")


def guard(base: str | None = None) -> None:
    """The first line of a config's ``initialize``. Under ``python -m monai.bundle`` it checks the command's settings.

    It also makes an `InputError` end that process with its message alone.

    Args:
        base: in an overlay, the name of the config that must come before it.
    """
    settings = _command_line()
    if not settings.get("config_file"):
        return
    sys.excepthook = print_uncaught
    files = settings["config_file"]
    config = ConfigParser(ConfigParser.load_config_files(files))
    if base is not None and "run" not in config:
        files = files.split(",") if isinstance(files, str) else files
        mended = ",".join(repr(str(path)) for path in (Path(files[0]).with_name(base), *files))
        raise InputError(f'{Path(files[0]).name} goes after {base}: give --config_file "[{mended}]"')
    check_overrides(files, settings)
    for key, value in settings.items():
        default = config.get(key)
        if value is None and default is not None and unless_none.__name__ not in str(default):
            raise InputError(f"MONAI would ignore --{key} None: write --{key} '$None'")


def unless_none(setting: str, default: Any) -> Any:
    """A setting's `default`, or None if the command says ``--setting None``, which MONAI would drop."""
    return None if _command_line().get(setting, default) is None else default


def check_overrides(config_files: str | Sequence[str], overrides: Mapping[str, Any]) -> None:
    """Refuse an override that sets nothing in `config_files`, or text that would be evaluated or taken for True."""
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
        if isinstance(value, str) and value.lower() in _WORDS_FOR_FALSE and isinstance(config.get(key, True), bool):
            raise InputError(f"--{key} {value} is text, which would count as true: write --{key} False")
        config[key.removeprefix("+")] = value


def _command_line() -> dict[str, Any]:
    """The settings of ``python -m monai.bundle run``, with those of its ``args_file``; none in any other program."""
    if not re.search(r"monai.bundle(.__main__\.py)?$", sys.argv[0]) or sys.argv[1:2] not in (["run"], ["run_workflow"]):
        return {}
    settings: dict[str, Any] = {}
    fire.Fire(lambda *_, **flags: settings.update(flags), sys.argv[2:])
    return {**ConfigParser.load_config_file(settings.pop("args_file", "")), **settings}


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
