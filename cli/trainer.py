"""The `--trainer.*` options, and the Trainer that they describe."""

import inspect
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jsonargparse
import torch
from jsonargparse import Namespace
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint

from mishear.core.errors import InputError, check_number
from mishear.lightning_modules.progress import Progress

_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_FIXED: dict[str, Any] = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "inference_mode": False,
    "num_sanity_val_steps": 0,
}
# Lightning's other options would make a run write elsewhere, load code or skip its own bookkeeping.
_SHARED = {"accelerator", "devices", "precision", "benchmark"}
_TRAINING = {
    "max_steps",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "check_val_every_n_epoch",
    "limit_train_batches",
    "limit_val_batches",
    "detect_anomaly",
}

log = logging.getLogger(__name__)


def add_trainer_options(parser: jsonargparse.ArgumentParser, training: bool) -> None:
    offered = _SHARED | _TRAINING if training else _SHARED
    parser.add_class_arguments(Trainer, "trainer", skip=set(inspect.signature(Trainer).parameters) - offered)
    parser.set_defaults({"trainer.devices": 1, "trainer.precision": "32-true"})


def build_trainer(options: Namespace, keeper: Checkpoint | None = None) -> Trainer:
    settings = options.as_dict()
    if settings["accelerator"] == "auto":  # Lightning would also pick Apple's MPS, on which nothing is tested
        settings["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if settings["accelerator"] == "cpu" and settings["precision"] == "16-mixed":
        settings["precision"] = "bf16-mixed"  # as Lightning does, with a warning
    callbacks: list[Callback] = [Progress()] if keeper is None else [Progress(), keeper]
    try:
        trainer = Trainer(**settings, **_FIXED, enable_checkpointing=keeper is not None, callbacks=callbacks)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from None
    if trainer.precision not in _PRECISIONS:
        raise InputError(f"trainer.precision must be one of {', '.join(_PRECISIONS)}: the attack needs float32 input")
    if trainer.world_size > 1:
        raise InputError("mishear runs on one device; set trainer.devices to 1")
    return trainer


@contextmanager
def stoppable(trainer: Trainer, what_remains: str) -> Iterator[None]:
    """End an interrupted run with one line and the signal's exit status. Lightning would exit 0 on SIGTERM."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "out of device memory; start again with a lower --loader.batch_seconds, or on shorter clips"
        ) from None
    except SystemExit:
        log.warning("Stopped; %s.", what_remains)
        raise SystemExit(128 + (signal.SIGTERM if trainer.received_sigterm else signal.SIGINT)) from None


def check_batch_limit(name: str, limit: float | None, batches: int) -> None:
    if isinstance(limit, float) and limit * batches < 1:
        raise InputError(f"trainer.{name} of {limit} leaves none of the {batches} batch(es)")


def check_training_numbers(settings: Namespace) -> None:
    for name in ("max_epochs", "accumulate_grad_batches", "check_val_every_n_epoch"):
        check_number(f"trainer.{name}", settings[name], at_least=1)
    for name in ("limit_train_batches", "limit_val_batches", "max_steps", "gradient_clip_val"):
        is_off = settings[name] is None or (name, settings[name]) in (("max_steps", -1), ("gradient_clip_val", 0))
        if not is_off:
            check_number(f"trainer.{name}", settings[name], above=0)
