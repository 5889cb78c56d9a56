"""The rules of the source tree: imports point down the layers, and the wheel holds every package."""

import ast
import configparser
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "monai_ebp"

LAYERS = [
    {"errors", "paths"},
    {"geometry", "shells", "surface", "projection"},
    {"transforms", "networks", "losses", "inferers", "engines", "handlers", "metrics", "data", "visualize"},
    {"__init__", "api", "cli", "label", "benchmark"},
]
GEOMETRY = 1
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imports(module):
    """The dotted name of everything that a module imports, inside functions too."""
    for node in ast.walk(ast.parse((PACKAGE / module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = ["monai_ebp", *module.parts][: -node.level] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


def level(name):
    return LEVEL.get(name.removesuffix(".py"), len(LAYERS) - 1)  # any other name comes from the top __init__


def test_every_package_has_a_layer():
    assert {module.parts[0].removesuffix(".py") for module in MODULES} == set(LEVEL)


def test_imports_point_only_down():
    upward = [
        f"{module} imports {name}"
        for module in MODULES
        for name in imports(module)
        if name.startswith("monai_ebp") and level([*name.split("."), "__init__"][1]) > level(module.parts[0])
    ]
    assert upward == []


@pytest.mark.parametrize("library", ["monai", "ignite", "SimpleITK", "pydicom", "pathlib", "json"])
def test_geometry_knows_nothing_of_monai_files_or_config(library):
    geometry = [module for module in MODULES if level(module.parts[0]) == GEOMETRY]
    assert [module for module in geometry if library in {name.split(".")[0] for name in imports(module)}] == []


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(["monai_ebp", *module.parent.parts]) for module in MODULES}
    assert set(setup["options"]["packages"].split()) == found | {"monai_ebp.bundles"}
