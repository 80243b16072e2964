"""`utterances.json.gz`: the utterances that a run began with, by their content."""

import gzip
import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import write_file
from mishear.core.seeding import derive_seed
from mishear.core.signatures import Signatures
from mishear.run_files.names import ROSTER_FILE

FORMAT_VERSION = 1
# The sets of a run, as `run.json` and messages name them.
SCORED, TRAINING, VALIDATION = "the data", "the training data", "the validation data"


class Member(NamedTuple):
    """One utterance of a run."""

    id: str
    seconds: float
    checksum: int  # of its audio and its texts
    signatures: Sequence[int]  # of its recording, or of those that were mixed


Roster = Sequence[Member]


def fingerprint(roster: Roster) -> str:
    """Return a short text that changes with any utterance's id, text or audio."""
    return digest_of(len(roster), [(member.id, member.checksum) for member in roster])


def digest_of(utterances: int, *parts: object) -> str:
    """Return `parts` in the form of a fingerprint."""
    return f"{utterances} utterances (#{derive_seed(*parts) % 16**8:08x})"


def signatures_of(roster: Roster) -> Signatures:
    """Return all the recordings of a roster."""
    return Signatures(value for member in roster for value in member.signatures)


def ids_among(recordings: Signatures, roster: Roster) -> list[str]:
    """Return the ids of the utterances whose audio is among `recordings`."""
    found = recordings.holds_any([member.signatures for member in roster])
    return [member.id for member, is_found in zip(roster, found, strict=True) if is_found]


def first_difference(before: Roster, now: Roster) -> str:
    """Name an utterance in which two rosters differ."""
    old, new = ({member.id: member.checksum for member in roster} for roster in (before, now))
    for name in old | new:
        if old.get(name) != new.get(name):
            return f"{name} {'is new' if name not in old else 'is gone' if name not in new else 'has changed'}"
    return "the order has changed"


def write_rosters(folder: Path, rosters: Mapping[str, Roster]) -> None:
    """Store the roster of each of a run's sets."""
    content = json.dumps({"format_version": FORMAT_VERSION, "sets": rosters})
    write_file(folder / ROSTER_FILE, gzip.compress(content.encode(), compresslevel=1, mtime=0))


def read_rosters(folder: Path) -> dict[str, Roster]:
    """Return what `write_rosters` stored, which is nothing for a run of 0.7.0 or earlier."""
    if not (path := folder / ROSTER_FILE).exists():
        return {}
    try:
        stored = json.loads(gzip.decompress(path.read_bytes()))
        check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
        return {name: [Member(*member) for member in members] for name, members in stored["sets"].items()}
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{path} is damaged; delete it to use the run without it") from None
