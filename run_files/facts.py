"""`run.json`: what a run knows of itself beyond its settings and its rows."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import read_text, write_file
from mishear.run_files import rows as records
from mishear.run_files.names import FACTS_FILE

FORMAT_VERSION = 2  # the fingerprints of version 1 hold the lengths of the audio, and not its content
# What version 1 did not store. Releases before 0.5.0, which wrote no such file, are taken as the same.
OF_VERSION_1: dict[str, Any] = {"format_version": 1, "began_in_version": 1, "row_version": 3}
TOO_LONG = "longer than --max_seconds"  # the one reason to leave an utterance out that is the user's own choice


@dataclass(frozen=True)
class LeftOut:
    id: str
    reason: str  # a few words that fit after a count, such as "unreadable"
    detail: str | None = None


@dataclass(frozen=True)
class RunFacts:
    command: str
    run_id: str  # the same across processes and resumes, and in W&B
    fingerprints: dict[str, str] = field(default_factory=dict)  # of what must not change before a resume
    left_out: list[LeftOut] = field(default_factory=list)
    is_finished: bool = False
    wandb_project: str | None = None  # not in config.yaml, which must not make its next user upload anything
    began_in_version: int = FORMAT_VERSION  # of this file, when the run was started
    row_version: int = records.FORMAT_VERSION  # of the release whose methods the run's patterns were fitted with
    format_version: int = FORMAT_VERSION  # in which the facts were stored


def write_facts(folder: Path, facts: RunFacts) -> None:
    write_file(folder / FACTS_FILE, json.dumps(asdict(facts), indent=1) + "\n")


def read_facts(folder: Path) -> RunFacts | None:
    """None for a run from before 0.5.0."""
    if not (path := folder / FACTS_FILE).exists():
        return None
    try:
        facts = json.loads(read_text(path))
        check_format_version(path, facts.get("format_version"), FORMAT_VERSION)
        facts |= OF_VERSION_1 if facts["format_version"] == 1 else {}
        return RunFacts(**facts | {"left_out": [LeftOut(**item) for item in facts["left_out"]]})
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{path} is damaged; delete it to use the run without it") from None


def update_facts(folder: Path, facts: RunFacts, **changes: Any) -> RunFacts:
    """Store and return `facts` with these changes."""
    write_facts(folder, changed := replace(facts, **changes))
    return changed
