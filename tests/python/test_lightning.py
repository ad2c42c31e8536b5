"""Lightning with `ShoalStrategy`, beside its own strategy for one device."""

import csv
import json
from datetime import timedelta

import lightning
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.loops import _FitLoop
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler

import shoal
from harness.run import Run
from harness.scripts import LIGHTNING_CLASSIFIER, create_external_run, last_json_line, start_script, wait_for_output
from scripts.lightning_classifier import Classifier, rows, weights_hash
from shoal._trainers.settings import finished_trainings
from shoal.lightning import ShoalStrategy

pytestmark = [pytest.mark.pytorch, pytest.mark.usefixtures("use_test_server", "in_tmp_path")]


def fit(model, loader=None, run="run", checkpoint=None, **options):
    """Without `run`, this trains under Lightning's own strategy, on batches that are as large as a whole step."""
    defaults = {"max_epochs": 3, "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults |= {
        "enable_checkpointing": any(isinstance(each, callbacks.Checkpoint) for each in options.get("callbacks", ()))
    }
    trainer = lightning.Trainer(strategy=ShoalStrategy(run, 4) if run else "auto", **defaults | options)
    loader = DataLoader(rows(150, seed=1), 8 if run else 32) if loader is None else loader
    trainer.fit(model, loader, DataLoader(rows(50, seed=2), 16), ckpt_path=checkpoint)
    return trainer


def read_log(folder):
    (path,) = folder.glob("lightning_logs/*/metrics.csv")
    with path.open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


@pytest.mark.parametrize(("joiners_folder", "bar"), [("creator", "TQDMProgressBar"), ("joiner", "RichProgressBar")])
def test_a_joiner_that_becomes_main_ends_with_the_bits_logs_and_files_of_a_lone_worker(
    server, tmp_path, joiners_folder, bar
):
    def start(run, name):
        return start_script(run, LIGHTNING_CLASSIFIER, json.dumps({"folder": str(tmp_path / name), "bar": bar}))

    calm, run = create_external_run(server), create_external_run(server, pause_at_step=7)
    alone, creator = start(calm, "alone"), start(run, "creator")
    run.until_step(7)
    joiner = start(run, joiners_folder)
    run.until_world_size(2)
    run.advance(5)
    run.advance(2, creator.kill)
    assert run.finish(stops_early=True)["reproducible"]

    printed = wait_for_output(joiner)
    outcome = last_json_line(printed)
    assert outcome == last_json_line(wait_for_output(alone))
    assert outcome["step"] == 25, "the early stopping has counted the validation before the join"
    assert "Epoch 4" in printed, "the new main shows a progress bar"
    assert [step["metrics"] for step in run.items("steps")] == [step["metrics"] for step in calm.items("steps")]

    def after_the_kill(name):
        return [
            row
            for row in read_log(tmp_path / name)
            if row["step"] > 13 or (row["step"] < 11 and joiners_folder == "creator")
        ]

    assert after_the_kill(joiners_folder) == after_the_kill("alone")
    saved = [sorted(path.name for path in tmp_path.glob(f"{name}/**/*.ckpt")) for name in (joiners_folder, "alone")]
    assert saved[0] == saved[1] and len(saved[0]) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"gradient_clip_val": 0.2},
        {"val_check_interval": 2, "max_steps": 12, "gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
        {"limit_train_batches": 3, "check_val_every_n_epoch": 2, "max_epochs": 4},
    ],
    ids=["clipped", "by steps", "limited"],
)
def test_the_losses_and_all_logged_values_are_the_stock_trainers_on_whole_batches(server, tmp_path, options):
    stock, model = Classifier(), Classifier()
    fit(stock, run=None, logger=CSVLogger("stock"), log_every_n_steps=1, **options)
    trainer = fit(model, logger=CSVLogger("shoal"), log_every_n_steps=1, **options)
    assert model.losses == pytest.approx(stock.losses, abs=1e-5)
    expected = read_log(tmp_path / "stock")
    assert read_log(tmp_path / "shoal") == [pytest.approx(row, abs=1e-5) for row in expected]

    run = Run(server, "run")
    assert trainer.strategy.result.step == trainer.global_step == len(stock.losses)
    validations = [row["val_loss"] for row in expected if "val_loss" in row]
    assert [each["loss"] for each in run.items("validations")] == pytest.approx(validations, abs=1e-5)
    for name in ("train_accuracy_step", "train_auc"):
        charted = [step["metrics"][name] for step in run.items("steps") if name in step["metrics"]]
        assert charted == pytest.approx([row[name] for row in expected if name in row], abs=1e-5)
    assert run.view()["params"]["lr"] == 0.02


class Events(lightning.Callback):
    def __init__(self):
        self.seen = []

    def __getattribute__(self, name):
        if not name.startswith("on_") or name.endswith("_backward"):
            return super().__getattribute__(name)
        return lambda trainer, *_: self.seen.append((name, trainer.global_step, trainer.current_epoch))


def test_callbacks_are_called_as_by_the_stock_trainer():
    stock, ours = Events(), Events()
    fit(Classifier(), run=None, callbacks=[stock], max_epochs=2)
    fit(Classifier(), callbacks=[ours], max_epochs=2)
    assert ours.seen == stock.seen


@pytest.mark.parametrize("precision", ["bf16-mixed", "scaled"])
def test_mixed_precision_trains_as_under_the_stock_trainer(precision):
    def losses(run):
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
        scaled = {"plugins": lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)}
        model = Classifier(watches="val_loss")
        fit(model, run=run, **scaled if precision == "scaled" else {"precision": precision})
        return model.losses

    ours = losses("run")
    assert ours[0] == pytest.approx(losses(None)[0], abs=1e-2) and ours[-1] < 0.8 * ours[0]


@pytest.mark.parametrize("every", [{"every_n_train_steps": 7}, {"every_n_epochs": 1}])
def test_a_new_run_goes_on_from_a_checkpoint_of_lightnings(server, tmp_path, every):
    whole, resumed = Classifier(dropout=0.1), Classifier(dropout=0.1)
    loader = DataLoader(rows(150, seed=1), 8, shuffle=True)
    fit(whole, loader, callbacks=[callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **every)])
    step = every.get("every_n_train_steps", 10)
    fit(resumed, loader, run="resumed", checkpoint=tmp_path / f"step={step}.ckpt")
    assert weights_hash(resumed) == weights_hash(whole)
    assert Run(server, "resumed").items("steps")[0]["step"] == step + 1
    with pytest.raises(shoal.Unsupported, match="an epoch now has 19 steps"):
        fit(Classifier(), DataLoader(rows(150, seed=1), 2), run="other", checkpoint=tmp_path / f"step={step}.ckpt")


def test_only_a_run_without_a_model_needs_the_file_in_ckpt_path(server, tmp_path):
    first, late = Classifier(), Classifier()
    with pytest.raises(FileNotFoundError):
        fit(first, checkpoint=tmp_path / "gone.ckpt")
    fit(first)
    finished_trainings.clear()
    fit(late, checkpoint=tmp_path / "gone.ckpt")
    assert weights_hash(late) == weights_hash(first)


def test_a_loaders_generator_and_a_metric_that_is_computed_on_one_shard_are_warned_of(server):
    class Computes(Classifier):
        def training_step(self, batch, batch_idx):
            loss = super().training_step(batch, batch_idx)
            self.log("so_far", self.accuracy.compute())
            return loss

    fit(Classifier(), run="plain")
    assert Run(server, "plain").view()["warnings"] == []
    fit(Computes(), small_loader(shuffle=True, generator=torch.Generator().manual_seed(1)))
    generator, metric = Run(server, "run").view()["warnings"]
    assert "loader's generator" in generator and "accuracy.compute()" in metric


def test_a_second_fit_goes_on_in_a_new_run_and_a_late_worker_finds_the_best_checkpoint(server):
    def train():
        model = Classifier(watches="val_loss")
        trainer = fit(model, max_epochs=2, callbacks=[callbacks.ModelCheckpoint("saved", monitor="val_loss")])
        trainer.fit_loop.max_epochs = 3
        trainer.fit(model, DataLoader(rows(150, seed=1), 8), DataLoader(rows(50, seed=2), 16))
        finished_trainings.clear()
        return weights_hash(model), trainer.global_step, trainer.checkpoint_callback.best_model_path

    outcome = train()
    assert [step["step"] for step in Run(server, "run-2").items("steps")] == [11, 12, 13, 14, 15]
    assert train() == outcome and outcome[2].endswith("epoch=2-step=15.ckpt")


def test_each_shard_is_a_batch_of_the_loaders_own_sampler():
    class Watching(Classifier):
        def training_step(self, batch, batch_idx):
            sizes.append(len(batch[0]))
            classes.update(batch[1].tolist())
            return super().training_step(batch, batch_idx)

    data = rows(150, seed=1)
    sizes, classes = [], set()
    fit(Watching(), DataLoader(data, batch_sampler=[range(size, 2 * size) for size in range(2, 8)]), max_epochs=1)
    assert sizes == [2, 3, 4, 5, 6, 7]
    sizes, classes = [], set()
    sampler = WeightedRandomSampler(data.tensors[1] != 1, 43)
    fit(Watching(), DataLoader(data, 8, sampler=sampler, drop_last=True, num_workers=1), run="weighted", max_epochs=1)
    assert (sizes, classes) == ([8] * 5, {0, 2})


def test_a_time_limit_or_a_shard_that_asks_to_stop_ends_the_run(server):
    class Stopping(Classifier):
        def training_step(self, batch, batch_idx):
            self.trainer.should_stop |= len(batch[0]) < 8
            return super().training_step(batch, batch_idx)

    assert fit(Stopping()).global_step == 5
    assert fit(Classifier(), run="timed", max_time=timedelta(microseconds=1)).global_step == 1
    assert [run["state"] for run in server.items("runs")] == ["completed"] * 2


def test_an_older_runs_checkpoints_are_neither_overwritten_nor_removed(tmp_path):
    for run in ("first", "second"):
        fit(Classifier(), run=run, callbacks=[callbacks.ModelCheckpoint("saved", "best", "val_loss", save_top_k=2)])
    assert sorted(path.stem for path in (tmp_path / "saved").iterdir()) == ["best", "best-v1", "best-v2", "best-v3"]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(rows(64, seed=1))


class Manual(Classifier):
    automatic_optimization = property(lambda _: False, lambda *_: None)


class TakesIterator(Classifier):
    def training_step(self, dataloader_iter):
        return super().training_step(next(dataloader_iter)[0], 0)


class ChangesBatch(Classifier):
    def on_train_batch_start(self, batch, batch_idx):
        batch[0].mul_(2)


class SkipsEpoch(Classifier):
    def on_train_batch_start(self, batch, batch_idx):
        return -1


class Correlates(Classifier):
    def __init__(self):
        super().__init__()
        self.correlation = torchmetrics.PearsonCorrCoef()

    def training_step(self, batch, batch_idx):
        self.correlation.update(batch[0][:, 0], batch[0][:, 1])
        return super().training_step(batch, batch_idx)


class Smooths(Classifier):
    def __init__(self):
        super().__init__()
        self.recent = torchmetrics.RunningMean(2)

    def training_step(self, batch, batch_idx):
        self.recent.update(batch[0].mean())
        return super().training_step(batch, batch_idx)


class ScalingLoader(DataLoader):
    def __iter__(self):
        return ((5 * features, labels) for features, labels in super().__iter__())


def small_loader(**options):
    return DataLoader(rows(64, seed=1), **{"batch_size": 8} | options)


@pytest.mark.parametrize(
    ("name", "module", "options"),
    [
        ("manual optimization", Manual, {}),
        ("dataloader_iter", TakesIterator, {}),
        ("accumulate_grad_batches", Classifier, {"accumulate_grad_batches": 2}),
        ("several devices", Classifier, {"devices": 2}),
        ("num_nodes", Classifier, {"num_nodes": 2}),
        ("sync_batchnorm", Classifier, {"sync_batchnorm": True}),
        ("val_check_interval in time", Classifier, {"val_check_interval": timedelta(minutes=1)}),
        ("reload_dataloaders_every_n_epochs", Classifier, {"reload_dataloaders_every_n_epochs": 1}),
        ("StochasticWeightAveraging", Classifier, {"callbacks": [callbacks.StochasticWeightAveraging(0.1)]}),
        ("float64", Classifier, {"precision": "64-true"}),
        ("iterable data set", Classifier, {"loader": DataLoader(Stream(), 8)}),
        ("several training loaders", Classifier, {"loader": [small_loader(), small_loader()]}),
        ("batch_size=None", Classifier, {"loader": small_loader(batch_size=None)}),
        ("worker_init_fn", Classifier, {"loader": small_loader(num_workers=1, worker_init_fn=print)}),
        ("on_train_batch_start changes its batch", ChangesBatch, {}),
        ("returned -1", SkipsEpoch, {}),
        ("PearsonCorrCoef correlation", Correlates, {}),
        ("RunningMean recent", Smooths, {}),
        ("__iter__ of its own", Classifier, {"loader": ScalingLoader(rows(64, seed=1), 8)}),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_the_first_step(server, name, module, options):
    with pytest.raises(shoal.Unsupported, match=name):
        fit(module(), **options)
    assert not any(run["step"] for run in server.items("runs"))


def test_a_version_that_lacks_a_hook_is_refused(monkeypatch):
    monkeypatch.delattr(_FitLoop, "on_advance_start")
    with pytest.raises(shoal.Unsupported, match=r"has no _FitLoop\.on_advance_start.*install lightning==2"):
        fit(Classifier())


def test_a_fork_goes_on_as_a_longer_fit_would_and_refuses_another_length_than_its_own(server):
    def train(run, epochs):
        model = Classifier(watches="val_loss")
        fit(model, run=run, max_epochs=epochs)
        return weights_hash(model)

    train("first", 1)
    server.call("POST", "/runs/first/fork", {"id": "longer", "epochs": 2})
    with pytest.raises(shoal.Unsupported, match="forked to end at step 10, and the script ends at step 5"):
        train("longer", 1)
    assert train("longer", 2) == train("whole", 2)


def test_a_fork_of_a_fit_that_stopped_early_has_its_own_patience_and_ignores_ckpt_path(server, tmp_path):
    def steps(run, patience, checkpoint=None):
        stopping = callbacks.EarlyStopping("val_loss", patience=patience, min_delta=10)
        model = Classifier(watches="val_loss")
        return fit(model, run=run, checkpoint=checkpoint, max_epochs=9, callbacks=[stopping]).global_step

    assert steps("first", 1) == 10
    server.call("POST", "/runs/first/fork", {"id": "patient"})
    (tmp_path / "other.ckpt").write_text("never read")
    assert steps("patient", 4, tmp_path / "other.ckpt") == steps("whole", 4) == 25
