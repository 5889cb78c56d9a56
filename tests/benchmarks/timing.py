"""The clock of the speed comparisons."""

import statistics
import time

import torch


def median_seconds(job, budget_s=2.0, warm=True):
    """Call a job until the budget is spent. One that is not `warm` yet is first called once, untimed."""
    if not warm:
        median_seconds(job, 1e-9)
    times = []
    while sum(times) < budget_s:
        start = time.perf_counter()
        job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
