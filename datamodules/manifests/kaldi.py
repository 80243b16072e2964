"""Kaldi's data folders: `wav.scp` and `text`, and optionally `utt2spk` and `segments`."""

import re
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.tables import read_listing
from mishear.datamodules.clips import Audio
from mishear.datamodules.corpus import MISSING, Fault, no_transcript
from mishear.datamodules.manifests.entries import Entry, check_is_file_name, recipe_path
from mishear.datamodules.manifests.times import parse_time
from mishear.datamodules.segments import Segment

RECORDINGS = "wav.scp"
_IN_AN_ARCHIVE = re.compile(r"\.ark:\d+$")
_TO_THE_END = re.compile(r"-1(\.0*)?")

_Table = dict[str, tuple[str, str]]  # by a line's first word: its place, for messages, and the rest of the line


def read_kaldi(recordings: Path) -> list[Entry]:
    """Return the utterances of the folder whose `wav.scp` this is."""
    folder = recordings.parent
    if not (folder / "text").is_file():
        raise InputError(f"{folder} has no file named text beside its {recordings.name}; add the transcripts")
    files = {name: _file(folder, *line) for name, line in _table(recordings).items()}
    texts, speakers, segments = _table(folder / "text"), _table(folder / "utt2spk"), _table(folder / "segments")
    audio: dict[str, Audio] = {name: _segment(files, *line) for name, line in segments.items()} or {**files}
    entries = []
    for name in audio | texts:
        said = texts[name][1] if name in texts else no_transcript(f"{folder / 'text'} has no line for {name}")
        if name not in audio:
            said = Fault(MISSING, f"{texts[name][0]}: {name} is not in {'segments' if segments else recordings.name}")
        speaker = speakers[name][1] if name in speakers else name
        # Where the speakers are not known, Kaldi names each after its utterance.
        entries.append(Entry(audio.get(name, folder / name), said, None if speaker == name else speaker, id=name))
    return entries


def _table(path: Path) -> _Table:
    table: _Table = {}
    for number, line in enumerate(read_listing(path).split("\n") if path.is_file() else (), start=1):
        if words := line.strip().split(maxsplit=1):
            if words[0] in table:
                raise InputError(f"{path}, line {number}: {words[0]} is listed a second time")
            table[words[0]] = f"{path}, line {number}", "".join(words[1:])
    return table


def _file(folder: Path, where: str, written: str) -> Path:
    check_is_file_name(where, written, is_command=written.endswith("|"))
    if not written or _IN_AN_ARCHIVE.search(written):
        raise InputError(f"{where}: expected an id and an audio file of its own, not {written!r}")
    return recipe_path(folder, written)


def _segment(files: dict[str, Path], where: str, written: str) -> Segment:
    match written.split():
        case [recording, first, last, *channel] if len(channel) < 2 and all(map(str.isdecimal, channel)):
            start, end = (None if "," in time else parse_time(time) for time in (first, last))
            if start is not None and (end is not None or _TO_THE_END.fullmatch(last)):
                if recording not in files:
                    raise InputError(f"{where}: the recording {recording} is not in {RECORDINGS}")
                return Segment(files[recording], start, end, tuple(map(int, channel)) or None)
    raise InputError(f"{where}: expected an id, a recording, and a start and an end such as 1.5, not {written[:80]!r}")
