"""`benchmark.json`: all that a leaderboard needs of a benchmark, without its audio or its texts."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import read_text, write_file

FORMAT_VERSION = 1

Kind = Literal["rate", "events", "decibels", "breaking point"]
# One utterance's part of a figure: a numerator and a denominator. For a breaking point they are the SNR and 1, or 0
# and 0 if the clean audio has lost half its words already, or 0 and -1 if no change that was found loses them.
Share = tuple[Annotated[float, pydantic.Field(ge=-1e9, le=1e9)], Annotated[int, pydantic.Field(ge=-1, le=10**9)]]
# A file may come from someone else, and its texts go to a terminal.
Text = Annotated[str, pydantic.AfterValidator(lambda text: re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text))]


@dataclass(frozen=True)
class Heading:
    """What one figure of each model is."""

    title: Text
    kind: Kind
    table: Text  # the title of the table that it stands in


@dataclass(frozen=True)
class Entry:
    """One model's result."""

    model: Text
    revision: Text | None  # the commit of a model from the Hub
    weights: Text  # the start of their SHA-256
    defenses: list[Text]
    device: Text
    precision: Text
    seed: int
    fitted_on: Text | None  # the data of a universal attack, unless that is the training split
    warnings: list[Text]  # checks that failed, and attacks that could not run
    shares: list[list[Share]]  # for each heading, and each utterance
    label: Text | None = None  # the user's


@dataclass(frozen=True)
class Scorecard:
    """A suite's result on one set of utterances. The first heading ranks the entries, and lower is better."""

    suite: Text
    suite_version: int
    protocol: Text  # in words
    data: Text
    fingerprint: Text
    seconds: float
    language: Text
    text_rule: Text
    release: Text
    headings: list[Heading]
    entries: list[Entry]
    title: Text | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if not self.headings or not self.entries or any(len(e.shares) != len(self.headings) for e in self.entries):
            raise ValueError("a scorecard has entries, each with a figure for every heading")
        for entry in self.entries:
            for heading, shares in zip(self.headings, entry.shares, strict=True):
                if heading.kind != "breaking point" and any(total < 0 for _, total in shares):
                    raise ValueError("a count cannot be negative")


def write_scorecard(path: Path, scorecard: Scorecard) -> None:
    """Store a scorecard."""
    write_file(path, json.dumps(asdict(scorecard), allow_nan=False) + "\n")


def read_scorecard(path: Path) -> Scorecard:
    """Return what `write_scorecard` stored, or raise InputError."""
    try:
        stored = json.loads(read_text(path))
        if "suite" not in stored:
            raise ValueError("it is another kind of file")
        check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
        return pydantic.TypeAdapter(Scorecard).validate_python(stored)
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{path} is not a benchmark's result; mishear benchmark --resume writes it again") from None
