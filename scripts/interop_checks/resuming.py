"""A training run resumes from an edited checkpoint, and ends bit for bit as one that never stopped."""

import logging
import warnings
from pathlib import Path

import lightning
import torch
from torch import nn

from interop_checks.command import Command
from interop_checks.verdict import compare
from reference import fingerprints


def run(command: Command, scratch: Path) -> None:
    with_adam(command, scratch / "train.pt")
    with_lightning(command, scratch / "last.ckpt")


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))


class Training:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [3, 8])

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.model(torch.randn(16, 4)).square().mean().backward()
            self.optimizer.step()
            self.scheduler.step()


def with_adam(command: Command, path: Path) -> None:
    """The edit takes off the prefix that `torch.compile` adds, and changes the learning rate."""
    first = Training(network())
    first.train(5)
    state = {
        "model": first.model.state_dict(prefix="_orig_mod."),
        "optimizer": first.optimizer.state_dict(),
        "scheduler": first.scheduler.state_dict(),
        "random": torch.get_rng_state(),
    }
    torch.save(state, path)
    first.optimizer.param_groups[0]["lr"] = 0.002
    first.train(5)

    command.edit(path, "--rename", r"_orig_mod\.", "", "--set", "optimizer.param_groups.0.lr=0.002")
    second, state = Training(network()), torch.load(path, weights_only=True)
    second.model.load_state_dict(state["model"])
    second.optimizer.load_state_dict(state["optimizer"])
    second.scheduler.load_state_dict(state["scheduler"])
    torch.set_rng_state(state["random"])
    second.train(5)
    compare("PyTorch with Adam, resumed", fingerprints(second.model), fingerprints(first.model))


class Regression(lightning.LightningModule):
    def __init__(self, attribute: str, note: str = "first") -> None:
        super().__init__()
        self.save_hyperparameters("note")
        self.add_module(attribute, network())

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return next(self.children())(batch).square().mean()

    def configure_optimizers(self) -> object:
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def with_lightning(command: Command, path: Path) -> None:
    """The edit renames the model's attribute, and changes a hyperparameter."""
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    batches = torch.utils.data.DataLoader(torch.randn(64, 4), batch_size=16)

    def fit(model: Regression, epochs: int, start: Path | None = None) -> lightning.Trainer:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", enable_model_summary=False, **quiet)
        trainer.fit(model, batches, ckpt_path=start)
        return trainer

    unbroken, resumed = Regression("body"), Regression("body")
    fit(unbroken, 4)
    fit(Regression("net"), 2).save_checkpoint(path)
    command.edit(path, "--rename", r"^state_dict\.net\.", "state_dict.body.", "--set", 'hyper_parameters.note="second"')
    fit(resumed, 4, start=path)
    compare("Lightning, resumed", fingerprints(resumed), fingerprints(unbroken))
