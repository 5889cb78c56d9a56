"""Training a network on an objective, for a number of steps or of minutes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import Trainer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from monai_ebp.data.ranks import rank, world_size
from monai_ebp.data.stream import CaseStream
from monai_ebp.engines.failures import plain_errors
from monai_ebp.errors import InputError

__all__ = ["ObjectiveTrainer", "require_count"]

# An organ that the starting checkpoint lacks has output weights near 0, beside others that took thousands of steps to
# grow. At the rate that suits the rest of the network it would never be predicted in a short run.
_NEW_ORGAN_RATE = 0.04


def require_count(name: str, value: Any) -> None:
    """Refuse a setting that is not a positive whole number."""
    if not isinstance(value, int) or value <= 0:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")


class ObjectiveTrainer(Trainer):
    """Minimises the sum of an objective's losses. Handlers set the learning rate, save, resume, validate and log.

    After each epoch ``state.metrics`` holds its mean losses. Under `torchrun` the objective runs in
    DistributedDataParallel.

    Args:
        device: where the objective runs.
        objective: holds the network as ``.network``; ``objective(cases, progress)`` gives scalar losses by name.
            It draws from torch's global generator, which is seeded for each rank and epoch.
        train_data_loader: the training cases.
        optimizer: any of torch's or MONAI's, over the network's parameters.
        max_epochs: training ends after this many epochs, or after `minutes` if that comes first.
        epoch_length: steps in an epoch.
        minutes: time for the steps, summed over resumed runs; validation and the first loading are not counted.
        clip_norm: bound on the gradient's norm. A gradient that is not finite is discarded, and counted.
        train_handlers: they run in the order given.
        seed: for the objective's random numbers.
    """

    def __init__(
        self,
        device: torch.device | str,
        objective: nn.Module,
        train_data_loader: CaseStream,
        optimizer: torch.optim.Optimizer,
        max_epochs: int,
        epoch_length: int = 100,
        minutes: float | None = None,
        clip_norm: float | None = 1.0,
        train_handlers: Sequence[Any] | None = None,
        seed: int = 0,
    ) -> None:
        require_count("epochs", max_epochs)
        require_count("epoch_length", epoch_length)
        if minutes is not None and not (isinstance(minutes, int | float) and minutes > 0):
            raise InputError(f"minutes must be a positive number, not {minutes!r}")
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(
                f"{optimizer!r} is no optimizer: name its class, as in optimizer#_target_ torch.optim.AdamW"
            )
        super().__init__(device, max_epochs, train_data_loader, epoch_length, decollate=False)
        self.logger.disabled = True  # Ignite would print every error a second time
        self.objective, self.network = objective.to(device), objective.get_submodule("network")
        self.stream, self.optimizer, self.minutes, self.seed = train_data_loader, optimizer, minutes, seed
        self.clip_norm = math.inf if clip_norm is None else clip_norm
        self.steps = 0
        """Steps finished so far."""
        self.seconds = 0.0
        """Time spent on them, by rank 0's clock."""
        self.new_entries: dict[str, torch.Tensor] = {}
        """Boolean masks, by parameter name, of the weights of new organs, which take longer steps."""
        self._history: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)
        self._register_handlers(train_handlers or [])
        self.add_event_handler(Events.STARTED, self._start)  # after the handler that resumes

    @property
    def progress(self) -> float:
        """From 0 to 1: the share of the steps or of the minutes used, whichever is greater."""
        by_time = 0.0 if self.minutes is None else self.seconds / (60 * self.minutes)
        return float(min(1.0, max(self.steps / (self.state.max_epochs * self.state.epoch_length), by_time)))

    def run(self) -> None:  # type: ignore[override]
        """Train to the end."""
        with plain_errors():
            super().run()

    def training_state(self) -> dict[str, Any]:
        """All that `resume` needs, as tensors and plain values."""
        return {
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "optimizer_class": type(self.optimizer).__name__,
            "new_entries": self.new_entries,
            "steps": self.steps,
            "seconds": self.seconds,
        }

    def resume(self, saved: Mapping[str, Any]) -> None:
        """Go on from a `training_state`. The optimiser keeps its own settings, such as its learning rate."""
        weights = saved["objective"]
        self.network.load_state_dict({name: weights[f"network.{name}"] for name in self.network.state_dict()})
        self.objective.load_state_dict(weights, strict=False)  # its parts may be arranged otherwise by now
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": saved["optimizer"]})
        self.steps, self.seconds, self.new_entries = saved["steps"], saved["seconds"], saved["new_entries"]
        self.stream.step = self.state.iteration = self.steps
        self.state.epoch = self.steps // self.state.epoch_length

    def _start(self) -> None:
        if self.progress >= 1:
            self.terminate()
            return
        self._step_module = self.objective.train()
        if world_size() > 1:
            self._step_module = DistributedDataParallel(self.objective, find_unused_parameters=True)
            self._clock_group = dist.new_group(backend="gloo")  # on the CPU, so that the GPU need not be waited for
        self.stream.fill()

    def _start_epoch(self) -> None:
        torch.manual_seed(np.random.SeedSequence([self.seed, rank(), self.steps]).generate_state(1).item())
        self._history.clear()
        self._last_tick = perf_counter()

    def _iteration(self, engine: Any, cases: Any) -> dict[str, torch.Tensor]:
        self.optimizer.zero_grad()
        losses = self._step_module(cases, self.progress)
        if not losses:
            raise InputError("there is nothing to train: networks must name a part that the model has")
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        total.backward()
        skipped = (~nn.utils.clip_grad_norm_(self.objective.parameters(), self.clip_norm).isfinite()).float()
        if self.optimizer.defaults.get("fused"):  # such a step reads the flag on the device, so nothing waits for it
            self.optimizer.found_inf = skipped  # type: ignore[attr-defined]
            self._update_weights()
        elif not skipped:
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
        before = {name: self.network.get_parameter(name).clone() for name in self.new_entries}
        self.optimizer.step()
        extra = max(0.0, _NEW_ORGAN_RATE / self.optimizer.defaults["lr"] - 1)
        for name, mask in self.new_entries.items():
            weights = self.network.get_parameter(name)
            weights.addcmul_(weights - before[name], mask.to(weights), value=extra)

    def _tick(self) -> None:
        now = perf_counter()
        self.steps += 1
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
        self.state.metrics = {name: torch.stack(values).nanmean().item() for name, values in self._history.items()}
        if skipped.any():
            self.state.metrics["skipped_steps"] = skipped.sum().item()
        self.state.metrics["learning_rate"] = self.optimizer.param_groups[0]["lr"]
        if self.progress >= 1:
            self.terminate()
