"""Which device a job got, and why not the machine's GPU."""

import logging
import os
import re
import warnings
from pathlib import Path

import torch
from pytorch_lightning import Trainer

_DEVICE_FILES = Path("/dev")
_GPU_FILES = ("nvidia[0-9]*", "dxg")  # what NVIDIA's driver puts there, and WSL in its place
NO_GPU = "this machine has none"

log = logging.getLogger(__name__)


def device_name(device: torch.device) -> str:
    """Return a name such as "cuda:0 (NVIDIA H100)"."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"the CPU ({(threads := torch.get_num_threads())} thread{'s' * (threads > 1)})"


def announce_device(trainer: Trainer, precision: str | None = None) -> None:
    """Say in one line where a job runs. A `precision` is that of a job which ignores the trainer's."""
    device, others = trainer.strategy.root_device, trainer.world_size - 1
    line = f"Using {device_name(device)}{f' and {others} more' * bool(others)}, in {precision or trainer.precision}"
    if device.type == "cpu" and (reason := why_no_gpu()) not in (None, NO_GPU):
        log.warning("%s, and not the GPU: %s.", line, reason)
    else:
        log.info("%s.", line)


def why_no_gpu() -> str | None:
    """Return why PyTorch has no GPU to use, or None if it has one."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own run to many lines
        if torch.cuda.is_available():
            return _missing_kernels() if torch.version.cuda else None
        if not any(file for name in _GPU_FILES for file in _DEVICE_FILES.glob(name)):
            return NO_GPU
        if not torch.backends.cuda.is_built():
            return f"PyTorch {torch.__version__} was built without CUDA"
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
            return f"CUDA_VISIBLE_DEVICES is {visible!r}"
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = re.split(r"\. |\n", str(error))[0]
            return f"PyTorch's CUDA {torch.version.cuda} did not start: {cause}"
    return "PyTorch finds no CUDA device"


def _missing_kernels() -> str | None:
    """Machine code (sm) runs on later GPUs of its own generation, and PTX (compute) on any later one."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    capabilities = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    for capability in capabilities:
        for kind, major, minor in builds:
            if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
                return None
    major, minor = capabilities[0]
    return f"PyTorch {torch.__version__} has no kernels for its compute capability, {major}.{minor}"
