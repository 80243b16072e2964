"""Numba's compiler and its cache on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import binding  # type: ignore[import-untyped]
from numba.core.codegen import get_host_cpu_features

LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)  # floats in one of the CPU's vectors
# Fused multiply-adds are the only liberty, so NaN still spreads. Without a check for zero, divisions can be vectorised.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
_SUBROUTINE_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}

subroutine = numba.njit(**_SUBROUTINE_OPTIONS)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile at the first call, or load what an earlier process compiled."""
    # The name is that of the cached files. Numba's own does not change with a subroutine in another file, and is the
    # same for the different CPUs of a cluster, which can then overwrite each other's code.
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    build = sources, LANES, numba.__version__, binding.get_host_cpu_name(), get_host_cpu_features()
    function.__qualname__ += f"_{hashlib.sha256(repr(build).encode()).hexdigest()[:16]}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**_OPTIONS)(function)
