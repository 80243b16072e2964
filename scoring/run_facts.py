"""`run.json`: what a run knows of itself beyond its settings and its rows."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import read_text, write_file

FORMAT_VERSION = 1
FACTS_FILE = "run.json"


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


def write_facts(folder: Path, facts: RunFacts) -> None:
    write_file(folder / FACTS_FILE, json.dumps({"format_version": FORMAT_VERSION} | asdict(facts), indent=1) + "\n")


def read_facts(folder: Path) -> RunFacts | None:
    """None for a run from before 0.5.0."""
    if not (path := folder / FACTS_FILE).exists():
        return None
    try:
        facts = json.loads(read_text(path))
        check_format_version(path, facts.pop("format_version", None), FORMAT_VERSION)
        return RunFacts(**facts | {"left_out": [LeftOut(**item) for item in facts["left_out"]]})
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{path} is damaged; delete it to use the run without it") from None
