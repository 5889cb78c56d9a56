"""Every part can be imported from its package, and none is loaded before it is asked for."""

import inspect
import pkgutil
import re
import subprocess
import sys
from importlib import import_module

import pytest
from monai.transforms import MapTransform

from monai_ebp import transforms

PACKAGES = ["data", "visualize", "losses", "networks", "inferers", "metrics", "transforms", "engines", "handlers"]


def modules(package):
    return [f"{package.__name__}.{each.name}" for each in pkgutil.iter_modules(package.__path__) if not each.ispkg]


@pytest.fixture(params=PACKAGES)
def package(request):
    return import_module(f"monai_ebp.{request.param}")


def test_a_package_offers_each_public_name_of_its_modules(package):
    parts = [
        (name, getattr(module, name)) for module in map(import_module, modules(package)) for name in module.__all__
    ]
    parts = [(name, part) for name, part in parts if f"{package.__name__}.{name}" not in modules(package)]
    assert package.__all__ == sorted({name for name, _ in parts})
    assert [name for name, part in parts if getattr(package, name) is not part] == []
    assert not hasattr(package, "Missing")


def test_type_checkers_see_every_module(package):
    listed = re.findall(r"from (\S+) import \*", inspect.getsource(package))
    assert set(listed) == set(modules(package)), f"mend the imports under TYPE_CHECKING in {package.__file__}"


@pytest.mark.parametrize("name", [name for name in transforms.__all__ if re.fullmatch(r"[A-Z]\w+d", name)])
def test_a_dictionary_transform_takes_keys(name):
    part = getattr(transforms, name)
    assert issubclass(part, MapTransform) and "keys" in inspect.signature(part).parameters


def test_segmenting_loads_nothing_that_only_x_rays_training_or_plots_need(sample_ct):
    """MONAI itself loads some libraries, matplotlib among them, so only what comes after it counts."""
    script = f"""
import sys, monai
before = set(sys.modules)
from monai_ebp import segment
from monai_ebp.metrics import VolumeRatioMetric
from monai_ebp.transforms import LoadCTd
segment({str(sample_ct)!r}, "spleen")
monai.bundle.ComponentLocator().get_component_module_name("Compose")
print(*set(sys.modules) - before)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "monai_ebp.transforms.loading" in loaded
    ours = {f"monai_ebp.{name}" for name in ("transforms.drr", "metrics.shell_plots", "engines.trainer")}
    assert not loaded & {"numba", "networkx", *ours}
