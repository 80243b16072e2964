"""Which device a job got, and why not the machine's GPU."""

import os
import warnings
from pathlib import Path

import torch

_GPU_FILES = ("nvidia[0-9]*", "dxg")  # what NVIDIA's driver puts in /dev, and WSL in its place


def device_name(device: torch.device) -> str:
    """Return a name such as "cuda:0 (NVIDIA H100)"."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "the CPU"


def why_no_gpu() -> str | None:
    """Return why PyTorch cannot use this machine's GPU. None if it can, or if there is none."""
    if torch.cuda.is_available() or not any(file for name in _GPU_FILES for file in Path("/dev").glob(name)):
        return None
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is {visible!r}"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:
        return f"CUDA {torch.version.cuda} did not start ({str(error).partition('. ')[0].strip()})"
    return None
