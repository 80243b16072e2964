"""From what any manifest says of a recording to an utterance."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mishear.core.errors import InputError
from mishear.core.files import read_text
from mishear.core.progress import tracked
from mishear.datamodules.clips import Audio
from mishear.datamodules.corpus import Fault, Utterance, file_of, no_transcript
from mishear.datamodules.segments import Segment

_LARGEST_TRANSCRIPT = 10**6  # bytes
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# The names that Hugging Face data sets give these fields, the likeliest first.
TEXT_KEYS = ("text", "transcription", "transcript", "sentence", "normalized_text", "raw_text")
SPEAKER_KEYS = ("speaker", "speaker_id", "client_id")


class Entry(NamedTuple):
    """What a manifest says of one utterance."""

    audio: Audio
    transcript: str | Path | Fault  # the text, its file, or why the entry cannot be used
    speaker: str | None = None
    stated_seconds: float | None = None
    id_suffix: str = ""  # after the name of the file
    id: str | None = None  # unless it follows from the name of the file


def listed_path(folder: Path, written: str) -> Path:
    """Return a path as a manifest in `folder` means it, even one written on Windows."""
    if "\\" in written and not os.path.exists(folder / written):  # noqa: PTH110 (Path.exists can raise)
        written = written.replace("\\", "/")
    return folder / written


def recipe_path(folder: Path, written: str) -> Path:
    """Return a path as Kaldi and Lhotse mean it: from where their recipe ran, which is often just above `folder`."""
    paths = (listed_path(start, written) for start in (folder, *folder.absolute().parents[:3], Path()))
    return next(filter(os.path.isfile, paths), listed_path(folder, written))


def check_is_file_name(where: str, written: str, is_command: bool = False) -> None:
    """Refuse a shell command or a URL in place of an audio file."""
    if is_command or _URL.match(written):
        what = "a shell command, which is never run" if is_command else "a URL, which is never fetched"
        raise InputError(f"{where}: the audio is {what}; save it as a file, and list that")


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
        return read_text(path)
    except (OSError, ValueError):
        return no_transcript(f"no such transcript file: {path}")
    except InputError as error:
        return no_transcript(str(error))


def _shortest_ids(entries: Sequence[Entry]) -> list[str]:
    """File stems, or paths from the common folder where stems repeat."""
    files = {n: file for n, entry in enumerate(entries) if entry.id is None and (file := file_of(entry.audio))}
    uses = Counter(files.values())
    spans = {n: _span(entries[n].audio, uses[file] > 1) + entries[n].id_suffix for n, file in files.items()}
    names = {n: file.stem + spans[n] for n, file in files.items()}
    if len(set(names.values())) < len(names):
        root = os.path.commonpath(list({file.parent.absolute() for file in uses}))
        names = {n: file.absolute().relative_to(root).as_posix() + spans[n] for n, file in files.items()}
    return [names[n] if entry.id is None else entry.id for n, entry in enumerate(entries)]


def _span(audio: Audio, shares_its_file: bool) -> str:
    if not isinstance(audio, Segment) or (audio.may_be_whole and not shares_its_file):
        return ""
    return f"@{audio.start:.10g}-{'end' if audio.end is None else format(audio.end, '.10g')}"
