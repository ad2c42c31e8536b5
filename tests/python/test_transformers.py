"""Hugging Face's Trainer as `shoal.transformers.Trainer`, beside the stock one."""

import json
import subprocess
import sys

import peft
import pytest
import torch
import transformers

import shoal
from harness.run import Run
from harness.scripts import FINE_TUNE, create_external_run, last_json_line, start_script, wait_for_output
from scripts.fine_tune import VOCABULARY, build, collate, language_model, texts, weights_hash
from shoal._trainers.settings import finished_trainings
from shoal.transformers import Seq2SeqTrainer, Trainer

pytestmark = [pytest.mark.pytorch, pytest.mark.usefixtures("use_test_server")]


def logged(trainer, name):
    return [log[name] for log in trainer.state.log_history if name in log]


def test_a_joiner_that_becomes_main_ends_with_the_bits_logs_and_files_of_a_lone_worker(server, tmp_path):
    def start(run, name):
        return start_script(run, FINE_TUNE, json.dumps({"folder": str(tmp_path / name)}))

    calm, run = create_external_run(server), create_external_run(server, pause_at_step=6)
    alone, creator = start(calm, "alone"), start(run, "creator")
    run.until_step(6)
    joiner = start(run, "joiner")
    run.until_world_size(2)
    run.advance(3)
    run.advance(2, creator.kill)
    assert run.finish(stops_early=True)["reproducible"]

    printed = wait_for_output(joiner)
    outcome = last_json_line(printed)
    assert outcome == last_json_line(wait_for_output(alone))
    assert outcome["step"] == 16, "the early stopping has counted the evaluation before the join"
    assert run.view()["weights_sha256"] == calm.view()["weights_sha256"]
    assert "16/40" in printed, "the new main shows a progress bar"
    assert (tmp_path / "joiner/steps.txt").read_text().split()[-5:] == ["12", "13", "14", "15", "16"]
    assert [path.name for path in (tmp_path / "joiner").glob("checkpoint-*")] == ["checkpoint-16"]
    assert weights_hash(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "joiner")) == outcome["hash"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"warmup_steps": 3, "weight_decay": 0.1, "max_grad_norm": 0.5, "num_train_epochs": 2.5},
        {"label_smoothing_factor": 0.1, "optim": "sgd", "max_steps": 7, "data_seed": 5},
        {"activation_checkpointing": True, "train_sampling_strategy": "sequential", "lr_scheduler_type": "cosine"},
    ],
    ids=["clipped", "smoothed", "checkpointed"],
)
def test_the_losses_and_evaluations_are_the_stock_trainers_on_whole_batches(server, tmp_path, arguments):
    arguments |= {"logging_steps": 1, "eval_strategy": "epoch", "eval_on_start": True}
    stock = build(transformers.Trainer, tmp_path, per_device_train_batch_size=16, **arguments)
    stock.train()
    trainer = build(Trainer, tmp_path / "run", trainer_options={"shards": 4}, **arguments)
    trainer.train()
    for name in ("loss", "grad_norm", "learning_rate", "eval_loss", "eval_accuracy", "train_loss"):
        assert logged(trainer, name) == pytest.approx(logged(stock, name), abs=1e-4) and logged(stock, name)

    run = Run(server, "run")
    assert [step["loss"] for step in run.items("steps")] == pytest.approx(logged(stock, "loss"), abs=1e-4)
    assert [step["lr"] for step in run.items("steps")] == pytest.approx(logged(stock, "learning_rate"))
    assert [each["accuracy"] for each in run.items("validations")] == logged(trainer, "eval_accuracy")[1:]
    assert run.view()["params"]["learning_rate"] == 0.01


class Events(transformers.TrainerCallback):
    def __init__(self):
        self.seen = []

    def __getattribute__(self, name):
        if not name.startswith("on_"):
            return super().__getattribute__(name)
        return lambda args, state, control, **_: self.seen.append((name, state.global_step, state.epoch))


def test_callbacks_and_counts_are_those_of_the_stock_trainer_with_accumulation(tmp_path):
    def train(trainer_class):
        events = Events()
        trainer = build(
            trainer_class,
            tmp_path / trainer_class.__module__,
            trainer_options={"callbacks": [events]},
            gradient_accumulation_steps=4,
            dataloader_drop_last=True,
            eval_strategy="steps",
            eval_steps=3,
            save_strategy="epoch",
            include_num_input_tokens_seen="all",
        )
        trainer.train()
        files = sorted(
            str(path.relative_to(trainer.args.output_dir)) for path in tmp_path.glob(f"{trainer_class.__module__}/*/*")
        )
        return events.seen, trainer.state.total_flos, trainer.state.num_input_tokens_seen, files

    assert train(Trainer) == train(transformers.Trainer)


def test_a_loss_over_tokens_is_weighted_by_them_even_if_the_model_takes_no_count(tmp_path):
    def losses(trainer_class, **arguments):
        model = language_model()
        model.accepts_loss_kwargs = False
        trainer = build(trainer_class, tmp_path, model, logging_steps=1, **arguments)
        trainer.train()
        return logged(trainer, "loss")

    whole = losses(transformers.Trainer, per_device_train_batch_size=16)
    assert losses(Trainer, gradient_accumulation_steps=4) == pytest.approx(whole, abs=1e-4)


def test_an_adapter_is_trained_in_bf16_and_its_best_weights_are_loaded_without_their_folder(tmp_path):
    class Forget(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, model, **_):
            hashes[state.global_step] = weights_hash(model)

    hashes = {}
    model = peft.get_peft_model(language_model(), peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    arguments = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    # The score is taken the wrong way round, so that the first evaluation is the best.
    worst = {"compute_metrics": lambda _: {"score": -len(hashes)}, "callbacks": [Forget()], "shards": 2}
    trainer = build(
        Trainer, tmp_path, model, worst, bf16=True, use_cpu=True, metric_for_best_model="score", **arguments
    )
    trainer.train()
    assert weights_hash(model) == hashes[9] != hashes[18]
    assert trainer.state.best_model_checkpoint == str(tmp_path / "checkpoint-9")
    assert weights_hash(peft.PeftModel.from_pretrained(language_model(), tmp_path / "checkpoint-9")) == hashes[9]


def test_a_new_run_goes_on_from_a_checkpoint_of_the_trainer(server, tmp_path):
    def train(name, checkpoint=None):
        arguments = {"gradient_accumulation_steps": 4, "save_strategy": "steps", "save_steps": 7, "logging_steps": 1}
        trainer = build(Trainer, tmp_path / name, language_model(dropout=0.1), **arguments)
        trainer.train(resume_from_checkpoint=checkpoint)
        return weights_hash(trainer.model), logged(trainer, "loss")

    whole = train("whole")
    assert train("resumed", tmp_path / "whole/checkpoint-7") == whole
    assert [step["step"] for step in Run(server, "resumed").items("steps")] == [8, 9, 10]
    assert Run(server, "resumed").view()["samples_seen"] == 140
    assert train("finished", tmp_path / "whole/checkpoint-10") == whole


def test_a_resumed_run_evaluates_as_its_arguments_say_and_as_a_joiner_will(server, tmp_path):
    arguments = {"eval_strategy": "steps", "eval_steps": 0.5}
    build(Trainer, tmp_path / "short", max_steps=2, save_strategy="steps", save_steps=2, **arguments).train()
    build(Trainer, tmp_path / "long", max_steps=8, **arguments).train(tmp_path / "short/checkpoint-2")
    assert [each["step"] for each in Run(server, "long").items("validations")] == [4, 8]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_data_set_is_told_its_epoch_as_by_the_stock_trainer(tmp_path, num_workers):
    class Shifted(torch.utils.data.Dataset):
        rows = texts(16, seed=1)
        epoch = 0

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, row):
            return {"input_ids": self.rows[row]["input_ids"] * (1 + self.epoch) % VOCABULARY}

    def losses(kind):
        options = {"train_dataset": Shifted()}
        trainer = build(kind, tmp_path / "run", None, options, logging_steps=1, dataloader_num_workers=num_workers)
        trainer.train()
        return logged(trainer, "loss")

    assert losses(Trainer) == pytest.approx(losses(transformers.Trainer), abs=1e-4)


@pytest.mark.parametrize(("name", "others"), [("score", 300), ("hits_per_second", 0)])
def test_the_best_weights_are_picked_by_their_metric_whatever_else_is_evaluated(tmp_path, name, others):
    scores = iter([0.1, 0.9, 0.2])

    def metrics(_prediction):
        return {f"class{index}": 0.0 for index in range(others)} | {name: next(scores)}

    every = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 2, "save_steps": 2, "max_steps": 6}
    best = {"load_best_model_at_end": True, "metric_for_best_model": name}
    trainer = build(Trainer, tmp_path / "run", None, {"compute_metrics": metrics}, **every, **best)
    trainer.train()
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/checkpoint-4")
    assert weights_hash(trainer.model) == weights_hash(saved)


def test_a_fork_that_changes_only_its_length_keeps_the_state_of_a_scheduler_that_follows_a_metric(tmp_path):
    def train(run, steps, fork=None):
        plateau = {
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"patience": 1, "threshold": 0.9},
        }
        every = {"eval_strategy": "steps", "eval_steps": 1, "max_steps": steps}
        trainer = build(Trainer, tmp_path / run, None, {"fork": fork}, **plateau, **every)
        trainer.train()
        return weights_hash(trainer.model)

    train("first", 4)
    assert train("longer", 8, "first") == train("whole", 8)


def test_a_second_training_is_a_run_of_its_own_and_a_late_worker_gets_the_records_of_both(server, tmp_path):
    def train_twice():
        trainer = build(Trainer, tmp_path / "run", max_steps=3, logging_steps=1)
        outcomes = [(trainer.train().training_loss, logged(trainer, "loss"), weights_hash(trainer.model)) for _ in "12"]
        finished_trainings.clear()
        return outcomes

    first, second = train_twice()
    assert second[0] < first[0] and [run["id"] for run in server.items("runs")] == ["run", "run-2"]
    assert train_twice() == [first, second]


def test_a_fork_takes_the_rate_and_the_schedule_of_its_own_arguments(tmp_path):
    def rates(run, fork=None, **arguments):
        trainer = build(Trainer, tmp_path / run, None, {"fork": fork}, logging_steps=1, **arguments)
        trainer.train()
        return logged(trainer, "learning_rate")

    first = rates("first", max_steps=3)
    changes = {"longer": {}, "slower": {"learning_rate": 0.001}, "constant": {"lr_scheduler_type": "constant"}}
    for name, arguments in changes.items():
        whole = rates(f"{name}-whole", max_steps=6, **arguments)
        assert rates(name, "first", max_steps=6, **arguments) == first + whole[3:]


def test_a_fork_keeps_the_arguments_of_its_first_step(server, tmp_path):
    class Interrupt(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 4:
                raise KeyboardInterrupt

    def train(max_grad_norm, *callbacks):
        options = {"fork": "first", "callbacks": list(callbacks)}
        return build(Trainer, tmp_path / "second", None, options, max_steps=6, max_grad_norm=max_grad_norm).train()

    build(Trainer, tmp_path / "first", max_steps=2).train()
    with pytest.raises(KeyboardInterrupt):
        train(0.5, Interrupt())
    with pytest.raises(shoal.Unsupported, match="max_grad_norm are not those"):
        train(0.1)
    assert train(0.5).global_step == 6


def test_a_collators_own_seed_gives_masks_that_do_not_depend_on_who_loads_them(tmp_path):
    def train(seed, loaders):
        words = {
            word: index
            for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(35))])
        }
        collator = transformers.DataCollatorForLanguageModeling(
            transformers.BertTokenizer(words), mlm_probability=0.5, seed=seed
        )
        options = {"data_collator": collator, "shards": 2}
        trainer = build(Trainer, tmp_path, trainer_options=options, max_steps=3, dataloader_num_workers=loaders)
        trainer.train()
        return weights_hash(trainer.model)

    assert train(1, loaders=0) == train(1, loaders=2) != train(2, loaders=0)


def test_a_sequence_to_sequence_trainer_generates_in_its_shared_evaluations(tmp_path):
    def score(trainer_class):
        torch.manual_seed(0)
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0}
        config = transformers.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes)
        options = {"predict_with_generate": True, "generation_max_length": 5, "eval_strategy": "epoch"}
        args = transformers.Seq2SeqTrainingArguments(
            str(tmp_path), 4, num_train_epochs=1, per_device_eval_batch_size=3, gradient_accumulation_steps=2, **options
        )
        trainer = trainer_class(
            transformers.T5ForConditionalGeneration(config),
            args,
            collate,
            texts(16, seed=1),
            texts(10, seed=2),
            compute_metrics=lambda prediction: {"sum": prediction.predictions.sum(), "rows": len(prediction.label_ids)},
        )
        trainer.train()
        return logged(trainer, "eval_sum"), logged(trainer, "eval_rows")

    assert score(Seq2SeqTrainer) == score(transformers.Seq2SeqTrainer)


def test_any_name_makes_a_run_and_idle_arguments_and_surplus_metrics_are_warned_of(server, tmp_path):
    class Verbose(Trainer):
        def log(self, logs, *arguments):
            super().log(
                logs | {"rows": 1, "note": "text"} | {f"layer{index}": index for index in range(300)}, *arguments
            )

    arguments = {
        "run_name": "größe 1/2",
        "ddp_bucket_cap_mb": 5,
        "gradient_accumulation_steps": 3,
        "hub_token": "secret",
    }
    trainer = build(Verbose, tmp_path, trainer_options={"shards": 2}, max_steps=2, logging_steps=1, **arguments)
    trainer.train()
    view = Run(server, trainer.shoal_result.run).view()
    assert (view["name"], view["spec"]["shards"], view["spec"]["batch_size"]) == ("größe 1/2", 2, 8)
    assert view["latest_metrics"]["train/rows"] == 1 and "secret" not in json.dumps(view)
    idle, surplus = view["warnings"]
    assert "gradient_accumulation_steps" in idle and "ddp_bucket_cap_mb" in idle and "leaves out 'layer" in surplus


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(texts(70, seed=1))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("FSDP", {"fsdp": True}),
        ("auto_find_batch_size", {"auto_find_batch_size": True}),
        ("lomo", {"optim": "lomo"}),
        ("galore_adamw_layerwise", {"optim": "galore_adamw_layerwise"}),
        ("enable_jit_checkpoint", {"enable_jit_checkpoint": True}),
        ("iterable data set", {"max_steps": 2, "trainer_options": {"train_dataset": Stream()}}),
        ("shards", {"trainer_options": {"shards": 0}}),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_a_run_exists(server, tmp_path, name, arguments):
    with pytest.raises(shoal.Unsupported, match=name):
        build(Trainer, tmp_path, **arguments).train()
    assert not server.items("runs")


@pytest.mark.parametrize(
    ("name", "attribute", "value"), [("DeepSpeed", "deepspeed", "zero.json"), ("several GPUs", "_n_gpu", 2)]
)
def test_arguments_that_need_other_software_or_hardware_are_refused_by_name(tmp_path, name, attribute, value):
    args = transformers.TrainingArguments(str(tmp_path))
    setattr(args, attribute, value)
    with pytest.raises(shoal.Unsupported, match=name):
        Trainer(language_model(), args)


def test_a_version_that_lacks_a_hook_is_refused(tmp_path, monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "_finalize_training")
    with pytest.raises(shoal.Unsupported, match=r"has no Trainer\._finalize_training.*install transformers==5"):
        build(Trainer, tmp_path)


def test_importing_shoal_loads_neither_library():
    code = "import shoal, sys; shoal.join; print({'transformers', 'accelerate', 'lightning'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
