"""Process-wide memory settings for work on clips of ever new lengths. A library must not impose them; a command may."""

import ctypes
import os
import platform

# oneDNN keeps up to 1024 kernels of about 0.7 MB, one for each shape. A step through a chain needs 115.
_KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "160", "LRU_CACHE_CAPACITY": "32"}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def bound_kernel_caches() -> None:
    for variable, capacity in _KERNEL_CACHES.items():
        os.environ.setdefault(variable, capacity)


def reuse_freed_memory() -> None:
    """Otherwise glibc hands a step's activations back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that it takes
