"""The checkpoints of transformers' `Trainer`.

Its own code writes each one, into a staging folder. The large files are copied, and written in the background.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tensorkeep._background import Background, deferred_save
from tensorkeep._checks import verify
from tensorkeep._errors import CheckpointError, DamagedError, UnstorableError, warn
from tensorkeep._ranks import Ranks

STAGING = ".tensorkeep-staging"
REPLACED = "replaced"
CHECKSUMS = "tensorkeep-checksums.json"
VERSION = 1
STATE = "trainer_state.json"
UNFINISHED = "checkpoint-is-incomplete.txt"
"""What the trainer's save on a signal leaves in a folder until it is whole."""
SAFETENSORS_WRITERS = {
    "safetensors.torch": "save_file",
    "transformers.modeling_utils": "safe_save_file",
    "peft.peft_model": "safe_save_file",
}
Jobs = list[Callable[[], object]]


class Saves:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._background, self._ranks = trainer, Background(), Ranks()

    @classmethod
    def attach(cls, trainer: Any) -> None:
        if trainer.args.save_on_each_node and trainer.args.world_size > 1:
            raise CheckpointError("`save_on_each_node` is not supported; all ranks must see one `output_dir`")
        if "_save_checkpoint" in vars(trainer):
            return
        saves = cls(trainer)
        wrappers: dict[str, Callable[..., Any]] = {
            "train": saves.train,
            "_save_checkpoint": saves.save,
            "_load_best_model": saves.load_best,
        }
        # The end of training looks at the folder.
        if hasattr(trainer, "_finalize_training"):
            wrappers["_finalize_training"] = saves.after_waiting
        for name, wrapper in wrappers.items():
            setattr(trainer, name, functools.partial(wrapper, getattr(trainer, name)))

    def train(
        self, original: Callable[..., Any], resume_from_checkpoint: Any = None, *others: Any, **named: Any
    ) -> Any:
        self._ranks = Ranks.of()
        try:
            start, passed_over = self._ranks.from_first(
                "find a checkpoint", lambda: self._start(resume_from_checkpoint)
            )
            warn(f"skipped a damaged checkpoint: {why}" for why in passed_over)
            return original(start, *others, **named)
        finally:
            self._ranks.close()
            self._ranks = Ranks()
            self._background.finish()

    def after_waiting(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        self._ranks.gather("save the last checkpoint", self._background.wait)
        return original(*arguments, **named)

    def load_best(self, original: Callable[[], None]) -> None:
        self._ranks.gather("save the last checkpoint", self._background.wait)
        best = Path(self._trainer.state.best_model_checkpoint)
        if damage := self._ranks.from_first("check the best checkpoint", lambda: _damage(best)):
            raise DamagedError(damage)
        original()

    def save(self, original: Callable[..., None], model: Any, trial: Any, **named: Any) -> None:
        trainer, ranks = self._trainer, self._ranks
        run = Path(trainer._get_output_dir(trial=trial))
        name = f"checkpoint-{trainer.state.global_step}"
        staged, final = run / STAGING / name, run / name
        jobs: Jobs = []

        def prepare() -> None:
            self._background.wait()
            if trainer.args.should_save:
                _clear_staging(run)
                staged.mkdir(parents=True)

        def stage() -> None:
            with contextlib.ExitStack() as stack:
                stack.enter_context(_patched(trainer, "_get_output_dir", lambda trial: str(staged.parent)))
                stack.enter_context(_patched(trainer, "_push_from_checkpoint", lambda folder: None))
                if trainer.args.should_save:
                    stack.enter_context(_deferring(staged, jobs))
                original(model, trial, **named)

        ranks.gather("save the last checkpoint", prepare)
        try:
            # The trainer has collectives of its own here. A rank that fails must leave, and not wait for the others.
            stage()
        finally:
            if trainer.state.best_model_checkpoint == str(staged):
                trainer.state.best_model_checkpoint = str(final)
        ranks.gather(f"stage {name}", lambda: None)
        if not trainer.args.should_save:
            return
        trainer.state.save_to_json(staged / STATE)
        is_awaited = final.exists() or self._is_used_at_once()
        limit, best = trainer.args.save_total_limit, trainer.state.best_model_checkpoint
        self._background.start(functools.partial(_publish, jobs, staged, final, limit, best))
        if is_awaited:
            self._background.wait()
        if trainer.args.push_to_hub:
            trainer._push_from_checkpoint(str(final))

    def _is_used_at_once(self) -> bool:
        """Whether the folder must be there when the save returns."""
        from transformers import TrainerCallback

        def may_use_it(callback: Any) -> bool:
            uploads = getattr(callback, "_log_model", getattr(callback, "_log_artifacts", True))
            return type(callback).on_save is not TrainerCallback.on_save and getattr(uploads, "is_enabled", uploads)

        trainer = self._trainer
        return (
            trainer.args.push_to_hub
            or not trainer.is_in_train
            or any(map(may_use_it, trainer.callback_handler.callbacks))
        )

    def _start(self, asked: Any) -> tuple[Any, list[str]]:
        """What to resume from, and the damage in the later checkpoints. Those are renamed, so that they don't count."""
        run = Path(self._trainer.args.output_dir)
        _clear_staging(run)
        if not asked:
            return asked, []
        folders = _checkpoints(run)
        if asked is not True and not (folders and Path(asked).resolve() == folders[0].resolve()):
            if Path(asked).is_dir() and (damage := _damage(Path(asked))):
                raise DamagedError(damage)
            return asked, []
        passed_over: dict[Path, str] = {}
        for folder in folders:
            if not (damage := _damage(folder)):
                return str(folder), [f"{why}; it is now {_set_aside(path)}" for path, why in passed_over.items()]
            passed_over[folder] = damage
        if passed_over:
            raise DamagedError(f"all checkpoints are damaged, starting with {passed_over[folders[0]]}")
        return asked, []


@contextlib.contextmanager
def _patched(owner: Any, name: str, value: object) -> Iterator[None]:
    had, old = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if had:
            setattr(owner, name, old)
        else:
            delattr(owner, name)


@contextlib.contextmanager
def _deferring(staged: Path, jobs: Jobs) -> Iterator[None]:
    """Turns the writes of the weights and the optimizer into jobs. The trainer has no hook for them."""
    import torch

    def defer(state: object, path: Any, is_nested: bool, metadata: object = None) -> bool:
        if not isinstance(path, str | os.PathLike) or staged not in Path(path).parents:
            return False
        if is_nested and Path(path).name != "optimizer.pt":
            return False
        try:
            jobs.append(deferred_save(state, Path(path).absolute(), is_nested, metadata))
        except UnstorableError:
            # Such as a quantized optimizer's state. The trainer's own writer takes it, and it too gets a checksum.
            return False
        return True

    def torch_save(original: Callable[..., None], obj: object, f: Any, *others: Any, **named: Any) -> None:
        if others or named or not defer(obj, f, is_nested=True):
            original(obj, f, *others, **named)

    def save_file(original: Callable[..., None], tensors: object, filename: Any, metadata: object = None) -> None:
        if not defer(tensors, filename, is_nested=False, metadata=metadata):
            original(tensors, filename, metadata=metadata)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_patched(torch, "save", functools.partial(torch_save, torch.save)))
        for module, name in SAFETENSORS_WRITERS.items():
            if original := getattr(sys.modules.get(module), name, None):
                stack.enter_context(_patched(sys.modules[module], name, functools.partial(save_file, original)))
        yield


def _publish(jobs: Jobs, staged: Path, final: Path, limit: int | None, best: str | None) -> None:
    """Old checkpoints go only once the new one is whole, on disk and under its name."""
    from transformers.trainer_utils import rotate_checkpoints

    try:
        while jobs:
            jobs.pop()()
        files = sorted(path for path in staged.rglob("*") if path.is_file())
        checksums = {path.relative_to(staged).as_posix(): _checksum(path) for path in files}
        (staged / CHECKSUMS).write_text(json.dumps({"version": VERSION, "files": checksums}, indent=1))
        for path in (*staged.rglob("*"), staged):
            _sync(path)
        if final.exists():
            (staged.parent / REPLACED).mkdir()
            final.rename(staged.parent / REPLACED / final.name)
        staged.rename(final)
        _sync(final.parent)
    finally:
        _clear_staging(final.parent)
    rotate_checkpoints(str(final.parent), save_total_limit=limit, best_model_checkpoint=best, use_mtime=True)


def _clear_staging(run: Path) -> None:
    """First puts back a checkpoint that had made way for one that never came."""
    for replaced in (run / STAGING / REPLACED).glob("*"):
        if not (run / replaced.name).exists():
            replaced.rename(run / replaced.name)
    if (run / STAGING).exists():
        shutil.rmtree(run / STAGING)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum(path: Path) -> dict[str, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(4 << 20):
            crc = zlib.crc32(block, crc)
        return {"bytes": file.tell(), "crc32": crc}


def _checkpoints(run: Path) -> list[Path]:
    """The highest first."""
    folders = [
        path for path in run.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name) and path.is_dir()
    ]
    return sorted(folders, key=lambda path: int(path.name.partition("-")[2]), reverse=True)


def _set_aside(folder: Path) -> Path:
    target = folder.with_name(f"damaged-{folder.name}")
    while target.exists():
        target = target.with_name(f"damaged-{target.name}")
    return folder.rename(target)


def _damage(folder: Path) -> str | None:
    if not (folder / CHECKSUMS).exists():
        return _damage_without_checksums(folder)
    try:
        listed = json.loads((folder / CHECKSUMS).read_bytes())
        version, files = int(listed["version"]), dict(listed["files"])
    except (ValueError, KeyError, TypeError):
        return f"{folder / CHECKSUMS} can't be read"
    if version > VERSION:
        raise CheckpointError(f"{folder} was saved by a newer tensorkeep")
    for name, expected in files.items():
        if not (folder / name).is_file():
            return f"{folder / name} is missing"
        if _checksum(folder / name) != expected:
            return f"{folder / name} fails its checksum"
    return None


def _damage_without_checksums(folder: Path) -> str | None:
    """For one that the trainer saved by itself. It writes its state last."""
    if (folder / UNFINISHED).exists():
        return f"{folder} was never finished"
    try:
        json.loads((folder / STATE).read_bytes())
    except (FileNotFoundError, ValueError):
        return f"{folder / STATE} is missing or truncated"
    for path in sorted(folder.iterdir()):
        try:
            if path.suffix in (".safetensors", ".pt", ".pth") and not verify(path):
                return f"{path} is truncated, or fails its checksums"
        except DamagedError as error:
            return str(error)
    return None
