"""Letting a package offer its modules' public names without importing them all."""

import ast
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module, resources
from typing import Any

__all__ = ["lazy_names"]


def lazy_names(package: str) -> Callable[[str], Any]:
    """Return a ``__getattr__`` for `package`, which imports the one module whose ``__all__`` lists a name.

    There is no ``__dir__`` to go with it: MONAI's config parser fetches every name that ``dir`` gives, which would
    load the X-ray renderer's compiler into each segmentation.
    """

    def find(name: str) -> Any:
        if name == "__all__":
            return sorted(_homes(package))
        if name.startswith("_") or name not in _homes(package):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(_homes(package)[name]), name)

    return find


@cache
def _homes(package: str) -> dict[str, str]:
    """The module of each public name. One that is also a module's own name is left out, since it means the module."""
    files = [file for file in resources.files(package).iterdir() if re.fullmatch(r"[a-z]\w*\.py", file.name)]
    modules = {file.name.removesuffix(".py"): ast.parse(file.read_bytes()) for file in files}
    return {
        name: f"{package}.{module}"
        for module, tree in modules.items()
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
        for name in ast.literal_eval(node.value)
        if name not in modules
    }
