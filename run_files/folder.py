"""The folder given as `--out`. A run starts only in an empty one, and only one job works in it at a time."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from mishear.core.errors import InputError
from mishear.core.files import SCRATCH_SUFFIX, read_text, write_file
from mishear.run_files.config import config_text, dotted_settings
from mishear.run_files.facts import FORMAT_VERSION, OF_VERSION_1, RunFacts, read_facts, update_facts
from mishear.run_files.names import CONFIG_FILE, LOCK_FILE, ROSTER_FILE
from mishear.run_files.roster import Roster, first_difference, read_rosters, write_rosters

_LOCK_SECONDS = 10  # the workers of a killed job hold its lock a little longer
# A job may come back on other hardware, or after its folder was moved.
_MAY_CHANGE = (
    "out",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "loader.workers",
    "save_minutes",
    "tensorboard",
    "skip_bad",  # to go on without a file that stopped the job
)
_MAY_CHANGE_IN_SCORING = (*_MAY_CHANGE, "loader.batch_size", "loader.batch_seconds")


class Start(NamedTuple):
    """What a job brings to its folder. At a resume, all of it must be what the folder already has."""

    settings: Mapping[str, Any]
    facts: RunFacts
    rosters: Mapping[str, Roster]
    had_fingerprint: Callable[[str, str], bool]  # whether version 1 of run.json would have stored this for a set


def first_free(name: str) -> Path:
    """runs/NAME, runs/NAME-2 and so on."""
    folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def earlier_config(folder: Path, command: str) -> list[Path]:
    """Return the config of the run that a job resumes, if that has begun."""
    if not (folder / CONFIG_FILE).exists():
        return []
    if (facts := read_facts(folder)) and facts.command != command:
        raise InputError(f"{folder} holds a run of mishear {facts.command}; choose another --out")
    return [folder / CONFIG_FILE]


def check_unused(folder: Path, advice: str = "choose another --out") -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    if folder.exists() and any(path.name != LOCK_FILE and not _is_scratch(path) for path in folder.iterdir()):
        raise InputError(f"{folder} is not empty, and mishear never overwrites a run; {advice}")


def check_available(folder: Path, resume: bool | None) -> None:
    """Refuse a folder that is in use, unless the job resumes there. None stands for a job that never can."""
    if not (folder / CONFIG_FILE).exists() or resume is None:
        check_unused(folder)
    elif not resume:
        check_unused(folder, "choose another --out, or add --resume")


@contextmanager
def opened(folder: Path, start: Start, resume: bool | None) -> Iterator[RunFacts]:
    """Start or resume the run, in its first process, and hold its lock."""
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        check_available(folder, resume)  # another job may have taken it since
        facts = new = start.facts
        if (folder / CONFIG_FILE).exists():
            facts = _check_same(folder, start, "cannot resume")
        else:
            write_file(folder / CONFIG_FILE, config_text(start.settings))
        for leftover in filter(_is_scratch, list(folder.rglob(".*"))):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        project = new.wandb_project or facts.wandb_project
        facts = update_facts(
            folder, facts, wandb_project=project, fingerprints=new.fingerprints, format_version=FORMAT_VERSION
        )
        write_rosters(folder, start.rosters)
        yield facts


def joined(folder: Path, start: Start, rank: int) -> RunFacts:
    """Return the facts of the run that the first process opened, to another process."""
    if (
        not folder.is_dir() or folder / CONFIG_FILE not in folder.iterdir()
    ):  # a listing refreshes a network disk's cache
        raise InputError(f"process {rank} finds no run in {folder}; all need one --out, on a shared disk")
    return _check_same(folder, start, f"process {rank} cannot join")


def began_in_version(folder: Path) -> int:
    """Return the version of `run.json` under which the run in `folder` began, or would begin."""
    if facts := read_facts(folder):
        return facts.began_in_version
    names = {path.name for path in folder.glob("[!.]*")} - {CONFIG_FILE}
    return 1 if names and ROSTER_FILE not in names else FORMAT_VERSION


def _is_scratch(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == SCRATCH_SUFFIX


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / LOCK_FILE).acquire(timeout=_LOCK_SECONDS)
    except filelock.Timeout:
        raise InputError(f"another job is still working in {folder}; stop it, or choose another --out") from None
    with lock:
        yield


def _check_same(folder: Path, start: Start, refusal: str) -> RunFacts:
    """Returns the facts that the folder holds."""
    facts, sets = start.facts, start.rosters
    earlier = read_facts(folder) or replace(facts, **OF_VERSION_1 if began_in_version(folder) == 1 else {})
    before = dotted_settings(read_text(folder / CONFIG_FILE)) | earlier.fingerprints
    now = dotted_settings(config_text(start.settings)) | facts.fingerprints
    free = _MAY_CHANGE if facts.command == "train" else _MAY_CHANGE_IN_SCORING
    changes = []
    for key in now:
        # An option that now takes several values was once stored as one.
        if key not in before or key in free or now[key] in (before[key], [before[key]]):
            continue
        change = f"{key} was {before[key]} and is now {now[key]}"
        if key in sets and earlier.format_version == 1:
            if start.had_fingerprint(key, before[key]):
                continue
        elif key in sets and (roster := read_rosters(folder).get(key)):
            change += f", since {first_difference(roster, sets[key])}"
        changes.append(change)
    if changes:
        raise InputError(f"{refusal} {folder} with other settings: {'; '.join(changes)}")
    return earlier
