"""Running the checks one after another, whatever becomes of each."""

import io
import logging
import platform
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch

from mishear.core.errors import InputError
from mishear.core.progress import MessageHandler
from mishear.core.settings import as_list
from mishear.gpu_check.agreement import TOLERANCES
from mishear.gpu_check.bench import Bench, CheckFailed
from mishear.gpu_check.catalog import checks
from mishear.gpu_check.summary import FAILED, OK, SKIPPED, STOPPED, Summary
from mishear.jobs.launching.devices import device_name, why_no_gpu
from mishear.jobs.launching.signals import stoppable
from mishear.jobs.settings import RunSettings
from mishear.run_files.folder import check_available, first_free

SUMMARY_FILE = "summary.txt"
_OPTIONAL_PACKAGES = ("pyroomacoustics", "librosa")  # for rooms, and for Parakeet in earlier transformers


@dataclass(frozen=True, kw_only=True)
class CheckSettings(RunSettings):
    """The options of the check.

    Args:
        out: A new folder for summary.txt. If unset, runs/gpu-check, runs/gpu-check-2 and so on.
        size: full, or tiny for small models on a clip or two.
        only: Run the checks whose names contain one of these, such as speed or whisper/16-mixed.
        skip: Leave out the checks whose names contain one of these.
        resume: Go on after the checks that the summary in `out` has.
    """

    command = "gpu-check"

    size: Literal["full", "tiny"] = "full"
    only: Sequence[str] | None = field(default=None, metadata={"repeats": "+"})
    skip: Sequence[str] | None = field(default=None, metadata={"repeats": "+"})
    resume: bool = False


class DeviceLost(Exception):
    """After some errors, CUDA refuses all further work of the process. A new one can resume in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder


def run_checks(settings: CheckSettings, main: Callable[[Sequence[str]], int]) -> bool:
    """Run the checks, and say whether all passed. `main` runs a command, and returns its exit status."""
    if settings.trainer.accelerator == "auto" and (reason := why_no_gpu()):
        raise InputError(f"no GPU to check: {reason}; to rehearse, add --trainer.accelerator cpu --size tiny")
    trainer, started = settings.trainer.build(), time.monotonic()
    device, folder = trainer.strategy.root_device, settings.folder or first_free(settings.command)
    usable = [name for name in TOLERANCES if device.type == "cuda" or name != "16-mixed"]
    precisions = [trainer.precision] if settings.trainer.precision else usable
    if not settings.resume:
        check_available(folder, resume=False)
    with TemporaryDirectory() as scratch:
        bench = Bench(settings.trainer.with_precision(), settings.size == "tiny", Path(scratch), main)
        chosen = _chosen(checks(bench, precisions), settings)
        folder.mkdir(parents=True, exist_ok=True)
        summary = Summary(folder / SUMMARY_FILE)
        done = {name for name, outcome in summary.outcomes().items() if outcome != STOPPED}
        versions = ", ".join(f"{name} {version(name)}" for name in ("mishear", "torch", "transformers"))
        subject = f"{device_name(device) if device.type == 'cuda' else 'The CPU'} at {settings.size} size"
        if done and (earlier := summary.path.read_text().partition(" size: ")[0] + " size") != subject:
            raise InputError(f"{folder} has the checks of {earlier}; give another --out")
        summary.say(f"{subject}: {versions}, Python {platform.python_version()}")
        try:
            with stoppable():
                for name in (name for name in chosen if name not in done):
                    if _attempt(name, chosen[name], summary) == FAILED and not _still_works(device):
                        raise DeviceLost(folder)
        finally:
            has_passed = summary.close(len(chosen), time.monotonic() - started)
            print(f"The summary, with any tracebacks, is {summary.path}.", flush=True)
    return has_passed


def _chosen(named: dict[str, Callable[[], str]], settings: CheckSettings) -> dict[str, Callable[[], str]]:
    only, skip = as_list(settings.only), as_list(settings.skip)
    for part in only + skip:
        if not any(part in name for name in named):
            parts = ", ".join(dict.fromkeys(name.partition("/")[0] for name in named))
            raise InputError(f"no check has {part!r} in its name; the names begin with {parts}")
    wanted = [name for name in named if any(part in name for part in only or [""])]
    if not (chosen := {name: named[name] for name in wanted if not any(part in name for part in skip)}):
        raise InputError("--skip leaves no check to run")
    return chosen


def _attempt(name: str, check: Callable[[], str], summary: Summary) -> str:
    said, started, logger = io.StringIO(), time.monotonic(), logging.getLogger("mishear")
    handlers, logger.handlers = logger.handlers, [MessageHandler(said)]
    outcome, finding, details = STOPPED, "", ""
    summary.begin(name)
    try:
        with redirect_stdout(said), redirect_stderr(said):
            outcome, finding = OK, check()
    except CheckFailed as error:
        outcome, finding, details = FAILED, str(error), said.getvalue()
    except Exception as error:
        lacking = [package for package in _OPTIONAL_PACKAGES if package in str(error) and not find_spec(package)]
        if lacking:
            outcome, finding = SKIPPED, f"{lacking[0]} is not installed"
        else:
            finding = traceback.format_exception_only(error)[0].partition("\n")[0]
            outcome, details = FAILED, said.getvalue() + traceback.format_exc()
    finally:
        logger.handlers = handlers
        summary.end(outcome, time.monotonic() - started, finding, details)
    return outcome


def _still_works(device: torch.device) -> bool:
    try:
        return bool(torch.ones((), device=device))
    except RuntimeError:
        return False
