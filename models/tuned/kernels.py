"""Building and calling the C++ files of this folder."""

import ctypes
import functools
import logging
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import Tensor

_SOURCES = sorted(Path(__file__).parent.glob("*.cpp"))
_FLAGS = ("-std=gnu++17", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")

log = logging.getLogger(__name__)


def can_take(values: Tensor) -> bool:
    """Say whether the kernels could be built, and work on this tensor's device and type."""
    return values.is_cpu and values.dtype == torch.float32 and _library() is not None


def call(name: str, *arguments: Tensor | int | None) -> int:
    """Run a kernel. It gets the number of threads first, and then the arguments, with each tensor as its address."""
    assert all(value.is_cpu and value.is_contiguous() for value in arguments if isinstance(value, Tensor))
    numbers = [value.data_ptr() if isinstance(value, Tensor) else value or 0 for value in arguments]
    return getattr(_library(), name)(*map(ctypes.c_int64, [torch.get_num_threads(), *numbers]))


@functools.cache
def _library() -> ctypes.CDLL | None:
    """Built anew by each process, in about a second, because a cluster's nodes share files but not a CPU model."""
    compiler = os.environ.get("CXX") or "g++"
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            built = str(Path(folder, "kernels.so"))
            subprocess.run([*shlex.split(compiler), *_FLAGS, *_SOURCES, "-o", built], check=True, capture_output=True)
            return ctypes.CDLL(built)
    except (OSError, ValueError, subprocess.CalledProcessError):
        log.info("Could not build the CPU kernels with %r, so PyTorch's slower ones run.", compiler)
        return None
