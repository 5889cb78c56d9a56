"""Training a network on an objective, for a number of steps or of minutes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import Trainer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from monai_ebp.data.ranks import announce, gather, rank, world_size
from monai_ebp.data.stream import CaseStream
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.engines.failures import plain_errors
from monai_ebp.engines.optimizer import ConvolutionMuon
from monai_ebp.engines.training_folder import TrainingFolder
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import load_matching

__all__ = ["OPTIMIZERS", "SCHEDULES", "ObjectiveTrainer"]

SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda progress: min(1.0, 0.05 + progress / 0.03) * (1 + math.cos(math.pi * progress)) / 2,
    "halving": lambda progress: 0.5 ** min(int(5 * progress), 4),
    "constant": lambda progress: 1.0,
}
"""The learning rate's factor at a progress of 0 to 1. Cosine warms up over 3%; halving is EBP's five stages."""

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "muon": ConvolutionMuon,
}

# An organ that the starting checkpoint lacks has output weights near 0, beside others that took thousands of steps to
# grow. At the rate that suits the rest of the network it would never be predicted in a short run.
_NEW_ORGAN_RATE = 0.04


class ObjectiveTrainer(Trainer):
    """Minimises the sum of an objective's losses, and resumes if `output_dir` holds an earlier state.

    After each epoch it saves, validates if due, and leaves the epoch's mean losses and the validation results in
    ``state.metrics``. Under `torchrun` the objective runs in DistributedDataParallel and rank 0 writes.

    Args:
        device: where the objective runs.
        objective: holds the network as ``.network``; ``objective(cases, progress)`` gives scalar losses by name.
            It draws from torch's global generator, which is seeded for each rank and epoch.
        stream: the training cases.
        output_dir: see `TrainingFolder`.
        max_epochs: training ends after this many epochs, or after `minutes` if that comes first.
        epoch_length: steps in an epoch.
        minutes: time for the steps, summed over resumed runs; validation and the first loading are not counted.
        learning_rate: the peak rate.
        weight_decay: AdamW's; 0 gives plain Adam.
        schedule: one of `SCHEDULES`.
        clip_norm: bound on the gradient's norm. A gradient that is not finite is discarded, and counted.
        checkpoint: weights to start from, as far as they fit. The weights of further organs learn faster.
        validator: run every `val_interval` epochs and at the end, unless it has no cases.
        val_interval: in epochs.
        train_handlers: such as `TrainingLog`.
        seed: for the objective's random numbers.
        optimizer: one of `OPTIMIZERS`.
    """

    def __init__(
        self,
        device: torch.device | str,
        objective: nn.Module,
        stream: CaseStream,
        output_dir: str | PathLike[str],
        max_epochs: int,
        epoch_length: int = 100,
        minutes: float | None = None,
        learning_rate: float = 1e-3,
        weight_decay: float = 0.0,
        schedule: str = "cosine",
        clip_norm: float | None = 1.0,
        checkpoint: str | PathLike[str] | None = None,
        validator: CaseEvaluator | None = None,
        val_interval: int = 1,
        train_handlers: Sequence[Any] | None = None,
        seed: int = 0,
        optimizer: str = "adamw",
    ) -> None:
        if optimizer not in OPTIMIZERS:
            raise InputError(f"unknown optimizer {optimizer!r}: choose from {', '.join(OPTIMIZERS)}")
        if schedule not in SCHEDULES:
            raise InputError(f"unknown schedule {schedule!r}: choose from {', '.join(SCHEDULES)}")
        amounts = {"epochs": max_epochs, "epoch_length": epoch_length, "val_interval": val_interval}
        for name, amount in {**amounts, "minutes": 1 if minutes is None else minutes}.items():
            if not isinstance(amount, int if name in amounts else (int, float)) or amount <= 0:
                raise InputError(f"{name} must be a positive {'whole ' * (name in amounts)}number, not {amount!r}")
        super().__init__(device, max_epochs, stream, epoch_length, decollate=False)
        self.logger.disabled = True  # Ignite would print every error a second time
        self.objective = objective.to(device)
        self.network = objective.get_submodule("network")
        self.stream = stream
        self.folder = TrainingFolder(output_dir, self.network, stream.names, checkpoint)
        self.minutes = minutes
        self.learning_rate = learning_rate
        self.schedule = SCHEDULES[schedule]
        self.clip_norm = math.inf if clip_norm is None else clip_norm
        self.checkpoint = checkpoint
        self.validator = validator if validator is not None and len(validator.dataset) else None
        self.val_interval = val_interval
        self.seed = seed
        self._steps = 0
        self._new_entries: dict[str, torch.Tensor] = {}
        self.seconds = 0.0
        """Time spent on steps so far, by rank 0's clock."""
        self._parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
        self.optimizer = OPTIMIZERS[optimizer](self._parameters, learning_rate, weight_decay=weight_decay)
        self._history: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)
        self._register_handlers(train_handlers or [])

    @property
    def progress(self) -> float:
        """From 0 to 1: the share of the steps or of the minutes used, whichever is greater."""
        by_time = 0.0 if self.minutes is None else self.seconds / (60 * self.minutes)
        return float(min(1.0, max(self._steps / (self.state.max_epochs * self.state.epoch_length), by_time)))

    def run(self) -> None:  # type: ignore[override]
        """Train to the end, from the saved state if there is one."""
        self._restore()
        if self.progress >= 1:
            self._save()  # the last run may have been killed between its two files
            announce(f"{self.folder.model_path} is already fully trained; raise epochs or minutes to go on.")
            return
        self._step_module = self.objective.train()
        if world_size() > 1:
            self._step_module = DistributedDataParallel(self.objective, find_unused_parameters=True)
            self._clock_group = dist.new_group(backend="gloo")  # on the CPU, so that the GPU need not be waited for
        with plain_errors():
            self.stream.fill()
            super().run()
        announce(f"Trained for {self._steps} steps in {self.seconds / 60:.1f} minutes: {self.folder.model_path}")

    def _restore(self) -> None:
        saved = gather([self.folder.load()] if rank() == 0 else [])[0]  # other machines may not see the folder
        if saved is not None:
            if saved["optimizer_class"] != type(self.optimizer).__name__:
                raise InputError(f"{self.folder.path}: holds a run with another optimizer; choose another output_dir")
            self.objective.load_state_dict(saved["objective"])
            self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": saved["optimizer"]})
            self._steps, self.seconds = saved["steps"], saved["seconds"]
            self._new_entries = {name: mask.to(self.state.device) for name, mask in saved["new_entries"].items()}
            announce(f"Resuming {self.folder.path} after step {self._steps}.")
        elif self.checkpoint is not None:
            share, self._new_entries = load_matching(self.network, self.checkpoint)
            announce(f"Starting from {self.checkpoint}: {share:.1%} fits.")
        self.stream.step = self._steps
        self.state.epoch = self._steps // self.state.epoch_length
        self.state.iteration = self._steps

    def _start_epoch(self) -> None:
        torch.manual_seed(np.random.SeedSequence([self.seed, rank(), self._steps]).generate_state(1).item())
        self._history.clear()
        self._last_tick = perf_counter()

    def _iteration(self, engine: Any, cases: Any) -> dict[str, torch.Tensor]:
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate * self.schedule(self.progress)
        self.optimizer.zero_grad()
        losses = self._step_module(cases, self.progress)
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        total.backward()
        skipped = (~nn.utils.clip_grad_norm_(self._parameters, self.clip_norm).isfinite()).float()
        self.optimizer.found_inf = skipped  # type: ignore[attr-defined]  # the fused step reads it on the device
        self._update_weights()
        output = {name: loss.detach().float() for name, loss in {**losses, "loss": total}.items()}
        for name, value in {**output, "skipped_steps": skipped}.items():
            self._history[name].append(value)
        self._tick()
        if self.progress >= 1:
            self.terminate_epoch()
        return output

    @torch.no_grad()
    def _update_weights(self) -> None:
        """Take the optimiser's step, and lengthen it for the weights of new organs."""
        before = {name: self.network.get_parameter(name).clone() for name in self._new_entries}
        self.optimizer.step()
        extra = max(0.0, _NEW_ORGAN_RATE / self.learning_rate - 1)
        for name, mask in self._new_entries.items():
            weights = self.network.get_parameter(name)
            weights.addcmul_(weights - before[name], mask.to(weights), value=extra)

    def _tick(self) -> None:
        now = perf_counter()
        self._steps += 1
        self.seconds += now - self._last_tick
        self._last_tick = now
        if world_size() > 1:  # the ranks must agree on the learning rate and on the last step
            seconds = torch.tensor(self.seconds, dtype=torch.float64)
            dist.broadcast(seconds, 0, self._clock_group)
            self.seconds = seconds.item()

    def _finish_epoch(self) -> None:
        skipped = torch.stack(self._history.pop("skipped_steps"))
        if world_size() > 1:
            for buffer in self.network.buffers():
                dist.broadcast(buffer, 0)
        if skipped.all() or not all(value.isfinite().all() for value in self.network.state_dict().values()):
            raise InputError(f"training diverged in epoch {self.state.epoch}, which is not saved; lower learning_rate")
        self._save()
        self.state.metrics = {name: torch.stack(values).nanmean().item() for name, values in self._history.items()}
        if skipped.any():
            self.state.metrics["skipped_steps"] = skipped.sum().item()
        if self.validator is not None and (self.progress >= 1 or self.state.epoch % self.val_interval == 0):
            self.validator.run(self.state.epoch)
            self.state.metrics |= {f"val_{name}": value for name, value in self.validator.state.metrics.items()}
        if self.progress >= 1:
            self.terminate()

    def _save(self) -> None:
        if rank() == 0:
            moments = self.optimizer.state_dict()["state"]
            run = {"steps": self._steps, "seconds": self.seconds, "optimizer_class": type(self.optimizer).__name__}
            self.folder.save(
                {
                    "objective": self.objective.state_dict(),
                    "optimizer": moments,
                    "new_entries": self._new_entries,
                    **run,
                }
            )
