"""`benchmark.json`: all that a leaderboard needs of a benchmark, without its audio or its texts."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import read_text, write_file
from mishear.run_files.naming import Naming

FORMAT_VERSION = 1

Kind = Literal["rate", "events", "decibels", "breaking point"]
# One utterance's part of a figure: a numerator and a denominator. For a breaking point they are the SNR and 1, or 0
# and 0 if the clean audio has lost half its words already, or 0 and -1 if no change that was found loses them.
Share = tuple[Annotated[float, pydantic.Field(allow_inf_nan=False)], int]


@dataclass(frozen=True)
class Heading:
    """What one figure of each model is."""

    title: str
    kind: Kind
    table: str  # the title of the table that it stands in


@dataclass(frozen=True)
class Entry:
    """One model's result."""

    model: str
    revision: str | None  # the commit of a model from the Hub
    weights: str  # the start of their SHA-256
    defenses: list[str]
    device: str
    precision: str
    warnings: list[str]  # checks that failed, and attacks that could not run
    shares: list[list[Share]]  # for each heading, and each utterance
    label: str | None = None  # the user's


@dataclass(frozen=True)
class Scorecard:
    """A suite's result on one set of utterances. The first heading ranks the entries, and lower is better."""

    suite: str
    suite_version: int
    protocol: str  # in words
    data: str
    fingerprint: str
    seconds: float
    language: str
    text_rule: str
    release: str
    headings: list[Heading]
    entries: list[Entry]
    title: str | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if not self.headings or not self.entries or any(len(e.shares) != len(self.headings) for e in self.entries):
            raise ValueError("a scorecard has entries, each with a figure for every heading")


def named(scorecard: Scorecard, naming: Naming) -> Scorecard:
    """Return the scorecard with the title and the labels that `naming` has."""
    entries = [replace(entry, label=naming.labels.get(entry.model, entry.label)) for entry in scorecard.entries]
    return replace(scorecard, title=naming.title or scorecard.title, entries=entries)


def write_scorecard(path: Path, scorecard: Scorecard) -> None:
    """Store a scorecard."""
    write_file(path, json.dumps(asdict(scorecard), allow_nan=False) + "\n")


def read_scorecard(path: Path) -> Scorecard:
    """Return what `write_scorecard` stored, or raise InputError."""
    try:
        stored = json.loads(read_text(path))
        check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
        return pydantic.TypeAdapter(Scorecard).validate_python(stored)
    except (ValueError, AttributeError, RecursionError):
        raise InputError(f"{path} is not a benchmark's result; mishear benchmark --resume writes it again") from None
