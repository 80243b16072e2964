"""The `--trainer.*` options, and the Trainer that they describe."""

import inspect
from typing import Any

import jsonargparse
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
_SHARED = {"accelerator", "devices", "precision", "deterministic", "benchmark"}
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


def add_trainer_options(parser: jsonargparse.ArgumentParser, training: bool) -> None:
    offered = _SHARED | _TRAINING if training else _SHARED
    parser.add_class_arguments(Trainer, "trainer", skip=set(inspect.signature(Trainer).parameters) - offered)
    parser.set_defaults({"trainer.devices": 1, "trainer.precision": "32-true"})


def build_trainer(options: Namespace, keeper: Checkpoint | None = None) -> Trainer:
    settings = options.as_dict()
    for name in ("max_epochs", "accumulate_grad_batches", "check_val_every_n_epoch", "limit_train_batches"):
        if settings.get(name) is not None:
            check_number(f"trainer.{name}", settings[name], above=0)
    if settings.get("max_steps", -1) != -1:
        check_number("trainer.max_steps", settings["max_steps"], above=0)
    if settings.get("gradient_clip_val") is not None:
        check_number("trainer.gradient_clip_val", settings["gradient_clip_val"], at_least=0)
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
