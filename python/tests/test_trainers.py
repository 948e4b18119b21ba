"""Real runs of Lightning and of transformers' `Trainer`, killed. `KILLS=20` gives the long version."""

import os
import random
import shutil
import signal
import threading
import time
from pathlib import Path

import forked
import lightning.pytorch as lightning
import pytest
import torch
import transformers

import tensorkeep

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="only Unix forks")
STEPS = 6
BATCHES = torch.utils.data.DataLoader(torch.ones(2, 4), batch_size=2)


class Killer:
    """Kills at a `moment`, counted in steps. A step's length is measured on the one before."""

    def __init__(self, moment):
        self.moment, self.began = moment, time.monotonic()

    def step_begins(self, step):
        length, self.began = time.monotonic() - self.began, time.monotonic()
        if self.moment and step == int(self.moment):
            self.timer = threading.Timer(self.moment % 1 * length, os.kill, (os.getpid(), signal.SIGKILL))
            self.timer.start()
        if self.moment and step == STEPS - 1:
            self.timer.join()


class Regression(lightning.LightningModule):
    def __init__(self, killer=None):
        super().__init__()
        self.layer, self.killer = torch.nn.Linear(4, 1), killer

    def training_step(self, batch):
        self.killer.step_begins(self.global_step)
        return self.layer(batch + self.global_step).square().sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def lightning_trainer(folder, is_attached=True, **options):
    callback = lightning.callbacks.ModelCheckpoint(folder, **{"save_last": True} | options)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=STEPS, callbacks=callback, **quiet)
    return tensorkeep.attach(trainer) if is_attached else trainer


def fit(folder, moment=None, is_attached=True):
    torch.manual_seed(0)
    trainer = lightning_trainer(folder, is_attached)
    trainer.fit(model := Regression(Killer(moment)), BATCHES, ckpt_path="last")
    torch.save(model.state_dict(), f"{folder}.pt")


def transformers_trainer(folder, moment=None, is_attached=True, **options):
    class Callback(transformers.TrainerCallback):
        killer = Killer(moment)

        def on_step_begin(self, args, state, control, **_):
            self.killer.step_begins(state.global_step)

    torch.manual_seed(0)
    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, attention_dropout=0.5, tie_word_embeddings=True)
    model = transformers.LlamaForCausalLM(config)
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(16, (32, 4))]
    options = {"max_steps": STEPS, "save_steps": 1, "save_total_limit": 2, "per_device_train_batch_size": 2} | options
    arguments = transformers.TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:2], callbacks=[Callback()])
    return tensorkeep.attach(trainer) if is_attached else trainer


def train(folder, moment=None, is_attached=True):
    trainer = transformers_trainer(folder, moment, is_attached)
    trainer.train(resume_from_checkpoint=any(Path(folder).glob("checkpoint-*")))
    torch.save(trainer.model.state_dict(), f"{folder}.pt")


@pytest.mark.parametrize("run", [fit, train])
def test_a_killed_run_ends_bit_for_bit_as_one_without_us(run):
    forked.run(run, "whole", None, False)
    for number in range(forked.KILLS // 2):
        moment, folder = random.uniform(2, STEPS - 1), f"broken-{number}"
        assert forked.exit_codes(forked.start(run, folder, moment)) == [-signal.SIGKILL]
        assert all(map(tensorkeep.verify, [*Path(folder).glob("*.ckpt"), *Path(folder).glob("checkpoint-*/*.pt")]))
        forked.run(run, folder)
        assert not tensorkeep.diff("whole.pt", f"{folder}.pt"), moment


def damage(path):
    data = bytearray(Path(path).read_bytes())
    tensors = tensorkeep.open(path).values()
    largest = max(tensors, key=lambda tensor: tensor.nbytes).numpy().tobytes()
    data[data.index(largest)] ^= 1
    Path(path).write_bytes(data)


def use_lightning():
    trainer = lightning_trainer("run", filename="same", monitor="step", mode="max", save_top_k=3)
    trainer.fit(model := Regression(Killer(None)), BATCHES)
    assert len(list(Path("run").iterdir())) == 4, "no name is taken twice"
    assert Regression.load_from_checkpoint("run/last.ckpt").layer.weight.equal(model.layer.weight)

    damage("run/last.ckpt")
    with pytest.warns(tensorkeep.CheckpointWarning, match="skipped a damaged checkpoint"):
        lightning_trainer("run").fit(resumed := Regression(Killer(None)), BATCHES, ckpt_path="last")
    assert resumed.layer.weight.equal(model.layer.weight)
    damage(best := trainer.checkpoint_callback.best_model_path)
    with pytest.raises(tensorkeep.DamagedError):
        lightning_trainer("run").fit(Regression(), BATCHES, ckpt_path=best)

    Path("blocked/last.ckpt").mkdir(parents=True)
    with pytest.raises(tensorkeep.CheckpointError, match=r"not a regular file|folder"):
        lightning_trainer("blocked", enable_version_counter=False).fit(Regression(Killer(None)), BATCHES)


def use_trainer():
    def names(folder):
        return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*")}

    best = {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True, "greater_is_better": True}
    plain, trainer = transformers_trainer("plain", is_attached=False, **best), transformers_trainer("run", **best)
    for each in (plain, trainer):
        torch.manual_seed(0)
        each.train()
    assert {name for name in names("run") if "tensorkeep-checksums" not in name} == names("plain")
    assert trainer.state.best_model_checkpoint == plain.state.best_model_checkpoint.replace("plain", "run")
    assert not tensorkeep.diff(trainer.model, plain.model)
    best_model = transformers.LlamaForCausalLM.from_pretrained(trainer.state.best_model_checkpoint)
    assert not tensorkeep.diff(best_model, plain.model)
    assert not tensorkeep.diff("run/checkpoint-6/optimizer.pt", "plain/checkpoint-6/optimizer.pt")

    train("again")
    shutil.copy("again.pt", "expected.pt")
    damage("again/checkpoint-6/model.safetensors")
    with pytest.warns(tensorkeep.CheckpointWarning, match="model.safetensors fails its checksum"):
        train("again")
    assert not tensorkeep.diff("again.pt", "expected.pt") and Path("again/damaged-checkpoint-6").is_dir()
    for step in (5, 6):
        Path(f"again/checkpoint-{step}/scheduler.pt").unlink()
    with pytest.raises(tensorkeep.DamagedError, match="all checkpoints are damaged"):
        train("again")


@pytest.mark.parametrize("use", [use_lightning, use_trainer])
def test_the_files_are_the_trainers_own_and_damage_is_passed_over(use):
    forked.run(use)


def test_checksums_of_version_1_are_still_read():
    from tensorkeep._trainer import _damage

    folder = shutil.copytree(Path(__file__).with_name("trainer_version_1"), Path("checkpoint-1"))
    assert _damage(folder) is None
    (folder / "trainer_state.json").write_text("[]")
    assert "fails its checksum" in _damage(folder)


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match="neither Lightning nor transformers"):
        tensorkeep.attach(object())
