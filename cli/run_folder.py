"""The folder given as `--out`. A run starts only in an empty one, and only one job works in it at a time."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from uuid import uuid4

import filelock
import jsonargparse
from jsonargparse import Namespace

from mishear.cli.parsing import peek
from mishear.core.errors import InputError
from mishear.core.files import SCRATCH_SUFFIX, read_text, write_file
from mishear.datamodules.earlier_reading import has_earlier_fingerprint
from mishear.datamodules.speech import SpeechSet
from mishear.lightning_modules.ranks import Ranks
from mishear.run_files.config import dotted_settings
from mishear.run_files.facts import FORMAT_VERSION, OF_VERSION_1, LeftOut, RunFacts, read_facts, update_facts
from mishear.run_files.names import CONFIG_FILE, ROSTER_FILE
from mishear.run_files.roster import fingerprint, first_difference, read_rosters, write_rosters

_LOCK_FILE = ".lock"
_LOCK_SECONDS = 10  # the workers of a killed job hold its lock a little longer
# A job may come back on other hardware, or after its folder was moved.
_MAY_CHANGE = (
    "out",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "loader.workers",
    "save_minutes",
    "skip_bad",  # to go on without a file that stopped the job
)
_MAY_CHANGE_IN_SCORING = (*_MAY_CHANGE, "loader.batch_size", "loader.batch_seconds")


def add_resume_option(parser: jsonargparse.ArgumentParser) -> None:
    parser.add_argument("--resume", action="store_true", help="Continue the run in --out, or start it.")


def path_of(options: Namespace) -> Path:
    return Path(options.out).expanduser()


def first_free(name: str) -> Path:
    """runs/NAME, runs/NAME-2 and so on."""
    folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def earlier_settings(command: str, argv: Sequence[str]) -> list[Path]:
    """The config of the run that `argv` resumes."""
    found, _ = peek(argv, out={}, resume={"action": "store_true"})
    config = Path(found.out or "", CONFIG_FILE).expanduser()
    if not (found.resume and found.out and config.exists()):
        return []
    if (facts := read_facts(config.parent)) and facts.command != command:
        raise InputError(f"{config.parent} holds a run of mishear {facts.command}; choose another --out")
    return [config]


def check_unused(folder: Path, advice: str = "choose another --out") -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    if folder.exists() and any(path.name != _LOCK_FILE and not _is_scratch(path) for path in folder.iterdir()):
        raise InputError(f"{folder} is not empty, and mishear never overwrites a run; {advice}")


def await_turn(options: Namespace, ranks: Ranks) -> None:
    """The others wait here until the first has `opened` the folder, so it alone downloads and names bad input."""
    if ranks.is_first:
        _check_available(options)
    else:
        ranks.wait()


@contextmanager
def opened(
    parser: jsonargparse.ArgumentParser,
    options: Namespace,
    ranks: Ranks,
    sets: Mapping[str, SpeechSet],
    fingerprints: Mapping[str, str],
    left_out: Sequence[LeftOut],
) -> Iterator[RunFacts]:
    """Start or resume the run. Its `sets`, and whatever `fingerprints` stand for, must be the same at a resume."""
    folder, config = path_of(options), _dump(parser, options)
    run_id = os.environ.get("WANDB_RUN_ID") or uuid4().hex[:12]  # a sweep's agent sets it
    fingerprints = {name: fingerprint(speech.roster) for name, speech in sets.items()} | dict(fingerprints)
    facts = RunFacts(parser.prog.split()[-1], run_id, fingerprints, list(left_out))
    folder.mkdir(parents=True, exist_ok=True)
    if not ranks.is_first:
        if folder / CONFIG_FILE not in folder.iterdir():  # a listing refreshes what a network disk has cached
            raise InputError(f"process {ranks.rank} finds no run in {folder}; all need one --out, on a shared disk")
        yield _check_same(folder, config, facts, sets, f"process {ranks.rank} cannot join")
        return
    with _locked(folder):
        _check_available(options)  # another job may have taken it since
        if (folder / CONFIG_FILE).exists():
            facts = _check_same(folder, config, facts, sets, "cannot resume")
        else:
            write_file(folder / CONFIG_FILE, config)
        for leftover in filter(_is_scratch, list(folder.rglob(".*"))):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        project = options.get("wandb") or facts.wandb_project
        facts = update_facts(
            folder, facts, wandb_project=project, fingerprints=fingerprints, format_version=FORMAT_VERSION
        )
        write_rosters(folder, {name: speech.roster for name, speech in sets.items()})
        ranks.wait()
        yield facts


def began_in_version(folder: Path) -> int:
    """Return the version of `run.json` under which the run in `folder` began, or would begin."""
    if facts := read_facts(folder):
        return facts.began_in_version
    names = {path.name for path in folder.glob("[!.]*")} - {CONFIG_FILE}
    return 1 if names and ROSTER_FILE not in names else FORMAT_VERSION


def _check_available(options: Namespace) -> None:
    folder = path_of(options)
    if not (folder / CONFIG_FILE).exists() or "resume" not in options:
        check_unused(folder)
    elif not options.resume:
        check_unused(folder, "choose another --out, or add --resume")


def _is_scratch(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == SCRATCH_SUFFIX


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / _LOCK_FILE).acquire(timeout=_LOCK_SECONDS)
    except filelock.Timeout:
        raise InputError(f"another job is still working in {folder}; stop it, or choose another --out") from None
    with lock:
        yield


def _check_same(folder: Path, config: str, facts: RunFacts, sets: Mapping[str, SpeechSet], refusal: str) -> RunFacts:
    """Returns the facts that the folder holds."""
    earlier = read_facts(folder) or replace(facts, **OF_VERSION_1 if began_in_version(folder) == 1 else {})
    before = dotted_settings(read_text(folder / CONFIG_FILE)) | earlier.fingerprints
    now = dotted_settings(config) | facts.fingerprints
    free = _MAY_CHANGE if facts.command == "train" else _MAY_CHANGE_IN_SCORING
    changes = []
    for key in now:
        # An option that now takes several values was once stored as one.
        if key not in before or key in free or now[key] in (before[key], [before[key]]):
            continue
        change = f"{key} was {before[key]} and is now {now[key]}"
        if key in sets and earlier.format_version == 1:
            if has_earlier_fingerprint(before[key], sets[key].utterances, sets[key].seconds):
                continue
        elif key in sets and (roster := read_rosters(folder).get(key)):
            change += f", since {first_difference(roster, sets[key].roster)}"
        changes.append(change)
    if changes:
        raise InputError(f"{refusal} {folder} with other settings: {'; '.join(changes)}")
    return earlier


def _dump(parser: jsonargparse.ArgumentParser, options: Namespace) -> str:
    options = options.clone()
    options.pop("resume")
    options.pop("wandb")
    return parser.dump(options, skip_unset=False)
