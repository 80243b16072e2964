"""How many processes read audio for a GPU, which would otherwise wait for it."""

import os
import sys
from pathlib import Path
from shutil import disk_usage

_MOST_WORKERS = 4
_BATCHES_A_WORKER = 8  # workers start again in every epoch, which a few batches do not repay
_SHARED_MEMORY = Path("/dev/shm")
_BYTES_A_WORKER = 2**27  # its batches pass through shared memory, of which a container may have only half this


def workers_beside_a_gpu(batches: int, gpus: int) -> int:
    """Return the workers for each of a machine's `gpus`. Outside Linux they would import the user's script again."""
    if sys.platform != "linux" or not _SHARED_MEMORY.is_dir():
        return 0
    spare_cores = len(os.sched_getaffinity(0)) // gpus - 1
    room = disk_usage(_SHARED_MEMORY).free // gpus // _BYTES_A_WORKER
    return max(0, min(_MOST_WORKERS, spare_cores, room, batches // _BATCHES_A_WORKER))
