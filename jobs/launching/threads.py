"""Leaving busy cores alone. Threads wait for each other at every operation, so one without a core stalls them all."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from pytorch_lightning import Trainer

_SECONDS_WATCHED = 0.1


@contextmanager
def on_free_cores(trainer: Trainer) -> Iterator[None]:
    """Lower PyTorch's threads by the share of the cores that other jobs now use, unless the user has set them."""
    threads = torch.get_num_threads()
    is_alone_on_cpu = trainer.strategy.root_device.type == "cpu" and trainer.world_size == 1
    if is_alone_on_cpu and threads > 1 and sys.platform == "linux" and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, round(threads * (1 - _busy_share()))))
    try:
        yield
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


def _busy_share() -> float:
    before, own_before = _busy_seconds(), time.process_time()
    time.sleep(_SECONDS_WATCHED)
    by_others = _busy_seconds() - before - (time.process_time() - own_before)
    return max(0, by_others) / _SECONDS_WATCHED / len(os.sched_getaffinity(0))


def _busy_seconds() -> float:
    """The time that this process's cores have spent in programs and in the kernel."""
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return sum(int(ticks) for row in rows if row[0] in names for ticks in row[1:4]) / os.sysconf("SC_CLK_TCK")
