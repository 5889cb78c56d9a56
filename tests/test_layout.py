"""The rules of the source tree: imports point one way between packages, and the wheel holds every package."""

import ast
import configparser
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "monai_ebp"

GEOMETRY = ["geometry", "shells", "projection", "surface", "simulation"]
ORDER = [
    *("errors", "paths", "lazy"),
    *GEOMETRY,
    *("data", "visualize"),
    *("losses", "networks", "inferers", "metrics", "transforms", "engines", "handlers"),
    *("api", "__init__", "cli", "label", "benchmark"),
]
"""Each may import only those before it, so no two can import each other, directly or through others."""


def modules(root):
    return sorted(path.relative_to(root) for path in root.rglob("*.py"))


def package_of(module):
    return module.parts[0].removesuffix(".py")


def imports(module, root=PACKAGE):
    """The dotted name of everything that a module imports, inside functions too."""
    for node in ast.walk(ast.parse((root / module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = ["monai_ebp", *module.parts][: -node.level] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


def upward_imports(root):
    for module in modules(root):
        for name in imports(module, root):
            top, package, *_ = [*name.split("."), "__init__"]
            place = ORDER.index(package if package in ORDER else "__init__")
            if top == "monai_ebp" and place > ORDER.index(package_of(module)):
                yield f"{module.as_posix()} imports {name}"


def test_every_package_has_a_place():
    assert set(map(package_of, modules(PACKAGE))) == set(ORDER)


def test_imports_point_one_way():
    assert list(upward_imports(PACKAGE)) == []


@pytest.mark.parametrize(
    "statement",
    [
        "from monai_ebp.transforms.b import B",
        "import monai_ebp.transforms.b",
        "from monai_ebp import transforms",
        "from ..transforms import B",
        "def late():\n    from monai_ebp.transforms import B",
    ],
)
def test_two_packages_that_import_each_other_are_caught(tmp_path, statement):
    for name, source in {"metrics/a.py": statement, "transforms/b.py": "from monai_ebp.metrics.a import A"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(source)
    (found,) = upward_imports(tmp_path)
    assert found.startswith("metrics/a.py imports monai_ebp.transforms")


@pytest.mark.parametrize("library", ["monai", "ignite", "SimpleITK", "pydicom", "pathlib", "json"])
def test_geometry_knows_nothing_of_monai_files_or_config(library):
    geometry = [module for module in modules(PACKAGE) if package_of(module) in GEOMETRY]
    assert [module for module in geometry if library in {name.split(".")[0] for name in imports(module)}] == []


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(["monai_ebp", *module.parent.parts]) for module in modules(PACKAGE)}
    assert set(setup["options"]["packages"].split()) == found | {"monai_ebp.bundles"}
