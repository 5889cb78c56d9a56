"""Machines unlike a developer's: a GPU without numba's CUDA target, and no folder for numba's cache."""

import runpy
from pathlib import Path

import monai.bundle
import numba
import numpy as np
import pytest
import torch
import torch.distributed as dist
from monai.data import MetaTensor

import monai_ebp
from monai_ebp.data.ranks import join_ranks
from monai_ebp.data.volumes import read_ct
from monai_ebp.data.writing import write_files
from monai_ebp.paths import BUNDLES
from monai_ebp.projection import siddon
from monai_ebp.transforms.drr import RandDRRPair, RenderDRR

FakeCuda = runpy.run_path(str(Path(__file__).with_name("fake_cuda.py")))["FakeCuda"]
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these stand in for a GPU")


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
    siddon._cuda_works.cache_clear()
    return FakeCuda()


def ball():
    inside = (torch.tensor(np.indices((24, 24, 24))) - 11.5).norm(dim=0)[None] < 8
    return MetaTensor(inside * 1000.0 - 1000, affine=torch.diag(torch.tensor([8.0, 8, 8, 1]))), inside


def test_the_stand_in_keeps_cudas_rules(gpu):
    with gpu:
        assert (torch.ones(2).cuda() + torch.tensor(1)).is_cuda
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(2, device="cuda") + torch.ones(2)


def test_without_numbas_cuda_target_a_cuda_scan_is_rendered_on_the_cpu(gpu):
    (ct, target), pair = ball(), RandDRRPair(size=16)
    expected = RenderDRR(32, 8)(ct).as_tensor(), *pair.set_random_state(0)(ct, target)
    with gpu, pytest.warns(UserWarning, match="rendering on the CPU"):
        found = RenderDRR(32, 8)(ct.cuda()).as_tensor(), *pair.set_random_state(0)(ct.cuda(), target.cuda())
        assert all(each.is_cuda for each in found)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_both_functions_keep_to_one_device(gpu, sample_ct, tmp_path):
    scan = read_ct(sample_ct)
    film = monai_ebp.render_drr(scan, size=128, pixel_mm=3)
    abdomen = MetaTensor(scan.as_tensor()[..., :48], scan.affine)
    with gpu:
        assert monai_ebp.segment(abdomen, "spleen", output_dir=tmp_path, formats="stl", device="cuda").any()
        assert monai_ebp.unproject(film, samples=2, output_dir=tmp_path, device="cuda").any()


def test_x_ray_training_on_a_gpu_renders_on_the_cpu(gpu, tmp_path):
    ct, target = ball()
    write_files({tmp_path / "a.nii": ct, tmp_path / "a" / "lung.nii": MetaTensor(target, ct.affine)})
    write_files({tmp_path / "dataset.json": {"labels": {"lung": 1}, "training": [{"image": "a.nii", "label": "a"}]}})
    config = str(BUNDLES / "xray_unprojection" / "configs" / "train.json")
    settings = {"size": 32, "width": 8, "epochs": 1, "epoch_length": 2, "device": "cuda"}
    with gpu, pytest.warns(UserWarning, match="rendering on the CPU"):
        monai.bundle.run(config_file=config, dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"), **settings)
    assert (tmp_path / "out" / "model.pt").is_file()


@pytest.mark.parametrize(("device", "backend", "taken"), [("cpu", "gloo", []), ("cuda", "cpu:gloo,cuda:nccl", [1])])
def test_torchrun_on_the_cpu_leaves_the_gpu_alone(monkeypatch, device, backend, taken):
    calls = []
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(dist, "init_process_group", calls.append)
    join_ranks(device)
    assert calls == [*taken, backend]


def test_code_is_compiled_where_numba_can_write_nothing(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(lambda: 1)
    assert siddon.compiled(lambda: 1)() == 1
