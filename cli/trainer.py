"""The `--trainer.*` options, and the Trainer that they describe."""

import inspect
from pathlib import Path
from typing import Any

import jsonargparse
import torch
from jsonargparse import Namespace
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy

from mishear.core.errors import InputError, check_number

_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_FIXED: dict[str, Any] = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "inference_mode": False,
    "num_sanity_val_steps": 0,
    "enable_checkpointing": False,
    "use_distributed_sampler": False,  # it would repeat utterances to even out the processes
    "max_steps": -1,  # `TrainingModule` counts these itself
    "default_root_dir": Path(__file__).parent,  # under SLURM, Lightning resumes from any hpc_ckpt file in this folder
}
# Lightning's other options would make a run write elsewhere, load code or skip its own bookkeeping.
_SHARED = {"accelerator", "devices", "num_nodes", "precision", "benchmark"}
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
    parser.set_defaults({"trainer.devices": 1})


def build_trainer(options: Namespace, cluster: ClusterEnvironment | None = None, attacks: bool = True) -> Trainer:
    """On a GPU, a command that `attacks` or trains gets mixed precision, and `options` then say so."""
    if options.precision is None:
        options.precision = "16-mixed" if attacks and _accelerator(options) in ("cuda", "gpu") else "32-true"
    trainer = _trainer(options, cluster)
    if trainer.precision not in _PRECISIONS:
        raise InputError(f"trainer.precision must be one of {', '.join(_PRECISIONS)}: the attack needs float32 input")
    if cluster is None and trainer.num_devices * trainer.num_nodes > 1:
        raise InputError("only the commands train, evaluate and transfer use several devices; set trainer.devices to 1")
    if isinstance(plugin := trainer.precision_plugin, MixedPrecision) and plugin.scaler is not None:
        # From PyTorch's 65,536, the first steps all overflow and are skipped, which may be all that a short run has.
        plugin.scaler = torch.amp.GradScaler(plugin.device, init_scale=2.0**8, growth_interval=500)
    # Lightning's handlers exit 0 without saving, and start a broadcast in the middle of whatever else is running.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def device_count(options: Namespace) -> int:
    return _trainer(options, None).num_devices


def _trainer(options: Namespace, cluster: ClusterEnvironment | None) -> Trainer:
    settings: dict[str, Any] = options.as_dict() | _FIXED | {"accelerator": _accelerator(options)}
    if settings["accelerator"] == "cpu" and settings["precision"] == "16-mixed":
        settings["precision"] = "bf16-mixed"  # as Lightning does, with a warning
    if cluster is not None:
        # LayerDrop leaves weights unused. Looking for them also fixes the order of sums, so a resume is exact.
        # Buffers are not broadcast in the forward pass, of which validation takes unequal numbers.
        settings["strategy"] = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
    try:
        return Trainer(**settings, plugins=[cluster or LightningEnvironment()])
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from None


def _accelerator(options: Namespace) -> str:
    if options.accelerator == "auto":  # Lightning would also pick Apple's MPS, on which nothing is tested
        return "cuda" if torch.cuda.is_available() else "cpu"
    return options.accelerator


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
