"""Timing contenders in turn, so that a machine whose speed drifts slows them all alike."""

import ctypes
import gc
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mishear.datamodules.corpus import Split
from mishear.reports.tables.table import Table, as_markdown

_SHORT_SECONDS = 10  # a first call also builds kernels for its shapes, which would decide a race this short


class Clock(NamedTuple):
    name: str
    read: Callable[[], float]


WALL = Clock("wall time", time.perf_counter)
CPU = Clock("CPU time", lambda: time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))


@dataclass(frozen=True)
class Setting:
    data: Path
    out: Path
    device: torch.device
    precision: str
    rounds: int
    cases: Sequence[str] = ("*",)  # patterns, for the parts that have cases
    clips: int | None = None  # in place of a case's own number
    split: Split = "test"

    def wants(self, case: str) -> bool:
        return any(fnmatchcase(case, pattern) for pattern in self.cases)

    @property
    def clock(self) -> Clock:
        """On one CPU thread, work that never waits takes its CPU time, which other jobs disturb far less."""
        return CPU if self.device.type == "cpu" and torch.get_num_threads() == 1 else WALL

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.precision == "16-mixed" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.precision != "32-true")

    def trainer_flags(self) -> list[str]:
        return ["--trainer.accelerator", self.device.type, "--trainer.precision", self.precision]


@dataclass
class Contender:
    name: str
    work: Callable[[], Any]
    judge: Callable[[Any], str] = lambda _: ""  # what the work reached; not timed
    scale: float = 1.0  # from the work's time to the time that is reported
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0.0
    reached: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def race(contenders: Sequence[Contender], rounds: int, device: torch.device, clock: Clock = WALL) -> None:
    """Memory is what the first round needs above what was already held, such as the weights."""
    for number in range(rounds):
        for contender in contenders:
            print(f"round {number + 1} of {rounds}: {contender.name}", file=sys.stderr, flush=True)
            held = _reset_peak(device) if number == 0 else None
            seconds, outcome = timed(contender.work, device, clock)
            contender.seconds.append(seconds * contender.scale)
            if held is not None:
                contender.peak_mb = peak_mb(device) - held
                contender.reached = contender.judge(outcome)


def timed(work: Callable[[], Any], device: torch.device, clock: Clock = WALL) -> tuple[float, Any]:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    started = clock.read()
    outcome = work()
    synchronize()
    return clock.read() - started, outcome


def fastest(sizes: Sequence[int], work: Callable[[int], Any], device: torch.device) -> int:
    times = {size: timed(partial(work, size), device)[0] for size in sizes}
    if min(times.values()) < _SHORT_SECONDS:
        times = {size: min(first, timed(partial(work, size), device)[0]) for size, first in times.items()}
    print("batch sizes:", ", ".join(f"{size} in {seconds:.2f} s" for size, seconds in times.items()), file=sys.stderr)
    return min(times, key=times.__getitem__)


def print_table(title: str, contenders: Sequence[Contender]) -> None:
    """Print a Markdown table, with each time also as a multiple of the first."""
    rows = [["", "Median s", "Range", "Ratio", "Peak MB", "Reached"]]
    for one in contenders:
        spread = f"{min(one.seconds):.4g} to {max(one.seconds):.4g}" if len(one.seconds) > 1 else ""
        ratio, memory = one.median / contenders[0].median, f"{one.peak_mb:.0f}" if one.peak_mb else ""
        rows.append([one.name, f"{one.median:.4g}", spread, f"{ratio:.2f}", memory, one.reached])
    print(f"\n{as_markdown(Table(title, rows))}", flush=True)


def peak_mb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def _reset_peak(device: torch.device) -> float:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        ctypes.CDLL(None).malloc_trim(0)  # freed memory that is still resident would hide the next contender's
        Path("/proc/self/clear_refs").write_text("5")
    return peak_mb(device)
