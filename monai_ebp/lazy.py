"""Letting a package offer its modules' public names without importing them all."""

import ast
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
    """The module of each public name."""
    homes: dict[str, str] = {}
    for file in resources.files(package).iterdir():
        if file.name.endswith(".py") and not file.name.startswith(("_", ".")):
            for node in ast.parse(file.read_bytes()).body:
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                    homes |= dict.fromkeys(ast.literal_eval(node.value), f"{package}.{file.name.removesuffix('.py')}")
    return homes
