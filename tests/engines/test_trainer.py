import itertools
from functools import partial

import pytest
import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.handlers import LrScheduleHandler, TensorBoardStatsHandler
from monai.inferers import SimpleInferer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from monai_ebp.data.stream import CaseStream
from monai_ebp.engines import trainer as trainer_module
from monai_ebp.engines.evaluator import CaseEvaluator
from monai_ebp.engines.trainer import ObjectiveTrainer
from monai_ebp.engines.training_folder import TrainingFolder
from monai_ebp.errors import InputError
from monai_ebp.handlers.schedule import SCHEDULES, ProgressSchedule
from monai_ebp.handlers.score_writer import ScoreWriter
from monai_ebp.handlers.training_log import TrainingLog
from monai_ebp.handlers.validation import Validation
from monai_ebp.networks.boundary import PaperBoundaryNet
from monai_ebp.networks.checkpoints import save_network


class Line(nn.Linear):
    def __init__(self, organ="spleen"):
        super().__init__(1, 1)
        self.settings = {"organ": organ}


class FitLine(nn.Module):
    """Fits y = 2x + 1 on noisy draws, with a NaN loss at the given calls."""

    def __init__(self, network, spoilt=()):
        super().__init__()
        self.network, self.spoilt, self.progresses = network, spoilt, []

    def forward(self, cases, progress):
        self.progresses.append(progress)
        x = torch.stack([case["image"] for case in cases]) + torch.randn(8, 1, 1)
        loss = (self.network(x) - (2 * x + 1)).square().mean()
        return {"fit": loss * torch.nan if len(self.progresses) in self.spoilt else loss}


def cases(names):
    return Dataset([{"case": name, "image": torch.tensor([index - 1.0])} for index, name in enumerate(names)])


def trainer(folder, organ="spleen", names="abc", spoilt=(), optimizer=None, handlers=(), **settings):
    torch.manual_seed(0)
    objective = FitLine(Line(organ), spoilt)
    optimizer = (optimizer or partial(torch.optim.Adam, fused=True))(objective.parameters(), 0.2)
    first = [
        TrainingFolder(folder, settings.pop("checkpoint", None)),
        ProgressSchedule(settings.pop("schedule", "cosine")),
    ]
    settings = {"max_epochs": 3, "epoch_length": 4, "train_handlers": [*first, *handlers], **settings}
    return ObjectiveTrainer("cpu", objective, CaseStream(cases(names), 2), optimizer, **settings)


def weights(folder):
    return [value.item() for value in torch.load(folder / "model.pt", weights_only=True)["model"].values()]


def test_it_learns_validates_and_logs(tmp_path, capsys):
    def score(item):
        return {**item, "scores": [{"structure": "spleen", "dice": 0.75}]}

    validator = CaseEvaluator("cpu", cases("v"), Line(), SimpleInferer(), score, [ScoreWriter()])
    handlers = [Validation(2, validator), TrainingLog(), TensorBoardStatsHandler(log_dir=tmp_path, iteration_log=False)]
    trainer(tmp_path, epoch_length=40, handlers=handlers).run()
    assert weights(tmp_path) == pytest.approx([2, 1], abs=0.02)
    log = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in log.Scalars("fit")] == [1, 2, 3]
    assert [(event.step, event.value) for event in log.Scalars("val_mean_dice")] == [(2, 0.75), (3, 0.75)]
    assert "val_mean_dice 0.75" in capsys.readouterr().out


@pytest.mark.parametrize("failing_write", range(6))
def test_a_run_stopped_within_any_write_resumes_to_the_same_weights(tmp_path, monkeypatch, failing_write):
    trainer(tmp_path / "whole").run()
    writes, save = itertools.count(), torch.save

    def interrupted_save(content, file):
        if next(writes) == failing_write:
            file.write(b"half")
            raise KeyboardInterrupt
        save(content, file)

    monkeypatch.setattr(torch, "save", interrupted_save)
    with pytest.raises(KeyboardInterrupt):
        trainer(tmp_path / "stopped").run()
    (tmp_path / "stopped" / ".partial-killed").mkdir()
    (tmp_path / "stopped" / ".partial-killed" / "model.pt").write_bytes(b"half")
    resumed = trainer(tmp_path / "stopped")
    resumed.run()
    assert len(resumed.objective.progresses) == 12 - 4 * ((failing_write + 1) // 2)
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")
    assert sorted(path.name for path in (tmp_path / "stopped").iterdir()) == ["model.pt", "training_state.pt"]


def test_minutes_end_a_run_within_an_epoch_and_more_minutes_extend_it(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(trainer_module, "perf_counter", lambda: clock[0])

    def run(minutes):
        engine, epochs = trainer(tmp_path, max_epochs=1000, minutes=minutes), []
        engine.objective.register_forward_hook(lambda *_: clock.__setitem__(0, clock[0] + 10))
        engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: epochs.append(engine.state.iteration))
        engine.run()
        return engine.objective.progresses, epochs

    assert run(1) == (pytest.approx([step / 6 for step in range(6)]), [4, 6])
    assert run(1) == ([], [])
    assert run(2) == (pytest.approx([step / 12 for step in range(6, 12)]), [8, 12])


def test_a_new_organ_s_own_weights_learn_faster(tmp_path):
    class SumOfWeights(FitLine):
        def forward(self, cases, progress):
            return {"sum": sum(weights.sum() for weights in self.network.parameters())}

    save_network(PaperBoundaryNet({"spleen": 1}, widths=[4, 4]), tmp_path / "start.pt")
    for epochs in (1, 2):  # the second run resumes
        network = PaperBoundaryNet({"spleen": 1, "pancreas": 2}, widths=[4, 4])
        settings = {"clip_norm": None, "train_handlers": [TrainingFolder(tmp_path, tmp_path / "start.pt")]}
        optimizer = torch.optim.Adam(network.parameters(), 0.001)
        engine = ObjectiveTrainer(
            "cpu", SumOfWeights(network), CaseStream(cases("a")), optimizer, epochs, 1, **settings
        )
        before = []
        *_, output_bias = network.parameters()
        engine.add_event_handler(
            Events.STARTED, lambda kept, bias: kept.append(bias.detach().clone()), before, output_bias
        )
        engine.run()
        assert (before[0] - output_bias).tolist() == pytest.approx([0.001, 0.04], rel=0.01)


def test_monais_own_schedule_handler_can_set_the_rate(tmp_path):
    engine = trainer(tmp_path, train_handlers=[])
    LrScheduleHandler(torch.optim.lr_scheduler.StepLR(engine.optimizer, 1, 0.5)).attach(engine)
    engine.run()
    assert engine.state.metrics["learning_rate"] == pytest.approx(0.05)


@pytest.mark.parametrize("optimizer", [None, torch.optim.SGD])
def test_one_bad_step_is_skipped_and_a_diverged_epoch_is_not_saved(tmp_path, optimizer):
    engine = trainer(tmp_path, optimizer=optimizer, spoilt={2, 5, 6, 7, 8})
    with pytest.raises(InputError, match="diverged in epoch 2"):
        engine.run()
    assert engine.state.metrics["skipped_steps"] == 1
    assert torch.tensor(weights(tmp_path)).isfinite().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"organ": "liver"}, "organs"),
        ({"names": "abd"}, "training cases"),
        ({"checkpoint": "a.pt"}, "checkpoint"),
        ({"optimizer": torch.optim.SGD}, "optimizer"),
    ],
)
def test_another_run_is_neither_resumed_nor_overwritten(tmp_path, change, message):
    trainer(tmp_path).run()
    before = weights(tmp_path)
    with pytest.raises(InputError, match=f"differs in its .*{message}"):
        trainer(tmp_path, max_epochs=9, **change).run()
    assert weights(tmp_path) == before


def test_weights_from_elsewhere_are_never_overwritten(tmp_path):
    for name in ("bundle/configs/metadata.json", "copied/model.pt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="bundle's own weights"):
        trainer(tmp_path / "bundle/configs/../models")
    with pytest.raises(InputError, match="would overwrite"):
        trainer(tmp_path / "copied")


@pytest.mark.parametrize("settings", [{"max_epochs": 0}, {"minutes": "ten"}, {"epoch_length": 1.5}, {"schedule": "x"}])
def test_bad_settings(tmp_path, settings):
    with pytest.raises(InputError, match=repr(*settings.values())):
        trainer(tmp_path, **settings)


def test_the_paper_halves_the_rate_four_times():
    assert [SCHEDULES["halving"](progress) for progress in (0, 0.19, 0.21, 0.5, 1)] == [1, 1, 0.5, 0.25, 0.0625]


def test_an_objective_with_nothing_to_train_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(FitLine, "forward", lambda self, cases, progress: {})
    with pytest.raises(InputError, match="nothing to train"):
        trainer(tmp_path).run()
