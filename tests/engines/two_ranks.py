"""Runs a JSON list of bundle jobs in order, as `test_two_ranks.py` asks, and notes what this rank saw of each."""

import json
import os
import sys
from pathlib import Path

import torch
from monai.bundle import create_workflow

from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError

if __name__ == "__main__":
    path, seen = Path(sys.argv[1]), {}
    for name, job in json.loads(path.read_text()).items():
        workflow = create_workflow(**job)
        try:
            with plain_errors():
                workflow.run()
        except InputError as error:
            seen[name] = str(error)
        else:
            if "train" in workflow.parser:
                trainer = workflow.trainer
                seen[name] = {"weights": trainer.network.state_dict(), "random": torch.rand(1)}
    workflow.finalize()
    torch.save(seen, path.with_name(f"rank{os.environ['RANK']}.pt"))
