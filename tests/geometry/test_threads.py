import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
import torch

from monai_ebp.geometry.threads import side_by_side


@pytest.fixture
def _two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.mark.usefixtures("_two_threads")
def test_jobs_share_torchs_threads_and_leave_their_number_alone():
    setting, both_running = ContextVar("setting"), threading.Barrier(2, timeout=20)
    setting.set("the caller's")

    def job(item):
        both_running.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled(), setting.get()

    assert side_by_side(job, "ab") == [(item, 1, False, "the caller's") for item in "ab"]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


@pytest.mark.usefixtures("_two_threads")
def test_jobs_may_write_to_tensors_of_inference_mode():
    with torch.inference_mode():
        assert side_by_side(torch.Tensor.neg_, [torch.ones(()), torch.ones(())]) == [-1, -1]


@pytest.mark.usefixtures("_two_threads")
def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda item: 1 / item, [1, 0, 2])
