"""The `trainer` options, and the Trainer that they describe."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy

from mishear.core.errors import InputError, check_number
from mishear.jobs.launching.devices import why_no_gpu
from mishear.jobs.launching.lightning_internals import leave_signals_alone

_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_FIXED: dict[str, Any] = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "inference_mode": False,
    "num_sanity_val_steps": 0,
    "enable_checkpointing": False,
    "max_steps": -1,  # `TrainingModule` counts these itself
    "default_root_dir": Path(__file__).parent,  # under SLURM, Lightning resumes from any hpc_ckpt file in this folder
}


@dataclass(frozen=True)
class TrainerConfig:
    """Options of Lightning's Trainer. Its others would make a run write elsewhere or skip its own bookkeeping.

    Args:
        accelerator: cpu or cuda. auto takes a CUDA GPU if there is one.
        devices: How many on each machine, -1 for all, or a list of GPUs such as [2,3].
        num_nodes: The number of machines. torchrun and SLURM set it.
        precision: 32-true, 16-mixed or bf16-mixed. If unset, 16-mixed for attacks and training on a GPU.
        benchmark: Let cuDNN try its kernels on each new shape.
    """

    accelerator: str = "auto"
    devices: int | list[int] | str = 1
    num_nodes: int = 1
    precision: str | int | None = None
    benchmark: bool | None = None

    def with_precision(self) -> Self:
        """Return the options with the precision of a job that attacks or trains."""
        default = "16-mixed" if self._accelerator in ("cuda", "gpu") else "32-true"
        return replace(self, precision=self.precision or default)

    def device(self) -> torch.device:
        """Return the device of a job that needs only one."""
        return self.build().strategy.root_device

    def build(self, cluster: ClusterEnvironment | None = None) -> Trainer:
        """Return the Trainer of this process, which is one of those in `cluster`, or else alone."""
        trainer = self.unchecked(cluster)
        if trainer.precision not in _PRECISIONS:
            raise InputError(
                f"trainer.precision must be one of {', '.join(_PRECISIONS)}: the attack needs float32 input"
            )
        if cluster is None and trainer.num_devices * trainer.num_nodes > 1:
            raise InputError("only train, evaluate and transfer use several devices; set trainer.devices to 1")
        if isinstance(plugin := trainer.precision_plugin, MixedPrecision) and plugin.scaler is not None:
            # From PyTorch's 65,536, the first steps overflow and are skipped, and a short run may have no more.
            plugin.scaler = torch.amp.GradScaler(plugin.device, init_scale=2.0**8, growth_interval=500)
        leave_signals_alone(trainer)
        return trainer

    def unchecked(self, cluster: ClusterEnvironment | None = None) -> Trainer:
        """Return a Trainer with these options, whether or not a job can use it."""
        settings: dict[str, Any] = asdict(self) | _FIXED | {"accelerator": self._accelerator}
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

    @property
    def _accelerator(self) -> str:
        if self.accelerator == "auto":  # Lightning would also pick Apple's MPS, on which nothing is tested
            return "cpu" if why_no_gpu() else "cuda"
        if self.accelerator in ("cuda", "gpu") and (reason := why_no_gpu()):
            raise InputError(f"trainer.accelerator {self.accelerator} needs a GPU, but {reason}")
        return self.accelerator


@dataclass(frozen=True)
class FittingConfig(TrainerConfig):
    """The Trainer's further options in training.

    Args:
        max_epochs: Passes over the training data.
        max_steps: End after this many steps of the optimiser; -1 for no limit.
        accumulate_grad_batches: The batches in one step of the optimiser.
        gradient_clip_val: Clip gradients to this size.
        gradient_clip_algorithm: norm or value.
        check_val_every_n_epoch: Validate after every so many epochs, and after the last.
        limit_train_batches: Use only this number of batches in an epoch, or this share if it is a float.
        limit_val_batches: The same in validation.
        detect_anomaly: Stop at the operation that makes a gradient NaN.
    """

    max_epochs: int = 15
    max_steps: int = -1
    accumulate_grad_batches: int = 1
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None
    check_val_every_n_epoch: int = 1
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    detect_anomaly: bool = False

    def __post_init__(self) -> None:
        for name in "max_epochs", "accumulate_grad_batches", "check_val_every_n_epoch":
            check_number(f"trainer.{name}", getattr(self, name), at_least=1)
        for name in "limit_train_batches", "limit_val_batches", "max_steps", "gradient_clip_val":
            if (value := getattr(self, name)) is not None and (name, value) not in (
                ("max_steps", -1),
                ("gradient_clip_val", 0),
            ):
                check_number(f"trainer.{name}", value, above=0)

    def check_batch_limits(self, training: int, validation: int) -> None:
        """Refuse a share that leaves none of these numbers of batches."""
        for name, batches in ("limit_train_batches", training), ("limit_val_batches", validation):
            if isinstance(limit := getattr(self, name), float) and limit * batches < 1:
                raise InputError(f"trainer.{name} of {limit} leaves none of the {batches} batch(es)")
