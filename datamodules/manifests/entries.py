"""From what any manifest says of a recording to an utterance."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mishear.core.errors import InputError
from mishear.core.files import read_text
from mishear.core.progress import tracked
from mishear.datamodules.clips import Audio
from mishear.datamodules.corpus import Fault, Utterance, no_transcript

_LARGEST_TRANSCRIPT = 10**6  # bytes


class Entry(NamedTuple):
    """What a manifest says of one utterance."""

    audio: Audio
    transcript: str | Path | Fault  # the text, its file, or why the entry cannot be used
    speaker: str | None = None
    stated_seconds: float | None = None
    id_suffix: str = ""  # tells the parts of one file apart
    id: str | None = None  # unless it follows from the name of the file


def listed_path(folder: Path, written: str) -> Path:
    """Return a path as a manifest in `folder` means it, even one written on Windows."""
    if "\\" in written and not os.path.exists(folder / written):  # noqa: PTH110 (Path.exists can raise)
        written = written.replace("\\", "/")
    return folder / written


def to_utterances(entries: Sequence[Entry]) -> list[Utterance]:
    """Give each entry its id and its text."""
    utterances = []
    named = zip(_shortest_ids(entries), entries, strict=True)
    for name, entry in tracked(named, "Reading transcripts", len(entries), "utterances"):
        said = _read_transcript(entry.transcript) if isinstance(entry.transcript, Path) else entry.transcript
        text, fault = ("", said) if isinstance(said, Fault) else (" ".join(said.split()), None)
        # "Ann" and "ann" as two speakers would put one voice on both sides of a split.
        speaker = entry.speaker and unicodedata.normalize("NFKC", entry.speaker).casefold()
        utterances.append(Utterance(name, entry.audio, (text,), speaker, None, entry.stated_seconds, fault))
    return utterances


def _read_transcript(path: Path) -> str | Fault:
    try:
        if path.stat().st_size > _LARGEST_TRANSCRIPT:
            return no_transcript(f"{path} is past the limit for a transcript, {_LARGEST_TRANSCRIPT / 1e6:g} MB")
    except (OSError, ValueError):
        return no_transcript(f"no such transcript file: {path}")
    try:
        return read_text(path)
    except InputError as error:
        return no_transcript(str(error))


def _shortest_ids(entries: Sequence[Entry]) -> list[str]:
    """File stems, or paths from the common folder where stems repeat."""
    files = {n: entry.audio for n, entry in enumerate(entries) if entry.id is None and isinstance(entry.audio, Path)}
    names = {n: file.stem + entries[n].id_suffix for n, file in files.items()}
    if len(set(names.values())) < len(names):
        root = os.path.commonpath(list({file.parent.absolute() for file in files.values()}))
        names = {n: file.absolute().relative_to(root).as_posix() + entries[n].id_suffix for n, file in files.items()}
    return [entry.id or names[n] for n, entry in enumerate(entries)]
