"""The JSON of deepspeech.pytorch, NeMo, Lhotse and audiofolder. All may be named .json, so the content decides."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from mishear.core.errors import InputError
from mishear.core.tables import read_listing
from mishear.datamodules.corpus import Fault, no_transcript
from mishear.datamodules.manifests.entries import SPEAKER_KEYS, TEXT_KEYS, Entry, listed_path
from mishear.datamodules.manifests.lhotse_cuts import is_cut, read_cuts
from mishear.datamodules.segments import Segment

_NEMO_AUDIO, _AUDIOFOLDER_AUDIO = "audio_filepath", "file_name"
_DECODER = json.JSONDecoder(object_hook=lambda record: {key.lower(): value for key, value in record.items()})


def read_json_manifest(manifest: Path) -> list[Entry]:
    """Return the entries of a JSON or JSON Lines file."""
    records = _records(manifest)
    if (first := next(records, None)) is None:
        return []
    content, records = first[1], chain([first], records)
    if is_cut(content):
        return read_cuts(manifest, records)
    if isinstance(content, dict) and content.keys() & {"recording_id", "sources"} and _NEMO_AUDIO not in content:
        raise InputError(f"{manifest} holds Lhotse recordings or supervisions; give the cuts that are made of them")
    if isinstance(content, dict) and content.keys() & {"samples", "root_path"} and _NEMO_AUDIO not in content:
        return _deepspeech_entries(manifest, content)
    entries = [_nemo_entry(manifest, *record) for record in records]
    in_parts = {entry.audio.path for entry in entries if isinstance(entry.audio, Segment)}
    # The first part of a file needs no offset.
    return [_as_part(entry, 0.0) if entry.audio in in_parts else entry for entry in entries]


def _records(manifest: Path) -> Iterator[tuple[str, Any]]:
    """Each line, or each item of a list, or else the one value, with its place for messages."""
    if not (text := read_listing(manifest)).strip():
        return
    try:
        content = _parse(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _invalid(manifest, error.lineno, error) from None
    else:
        kind, items = ("item", content) if isinstance(content, list) else ("line", [content])
        yield from ((f"{manifest}, {kind} {number}", item) for number, item in enumerate(items, start=1))
        return
    for number, line in enumerate(text.split("\n"), start=1):  # splitlines would also part a text at U+2028
        if line.strip():
            try:
                yield f"{manifest}, line {number}", _parse(line)
            except json.JSONDecodeError as error:
                raise _invalid(manifest, number, error) from None


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", text, 0) from None


def _invalid(manifest: Path, line: int, error: json.JSONDecodeError) -> InputError:
    return InputError(f"{manifest} is not valid JSON at line {line}, column {error.colno}: {error.msg}")


def _deepspeech_entries(manifest: Path, content: Any) -> list[Entry]:
    try:
        root = listed_path(manifest.parent, content.get("root_path", ""))
        return [
            Entry(listed_path(root, sample["wav_path"]), listed_path(root, sample["transcript_path"]))
            for sample in content["samples"]
        ]
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{manifest} needs 'samples', a list of objects with wav_path and transcript_path") from None


def _nemo_entry(manifest: Path, where: str, record: Any) -> Entry:
    written = record.get(_NEMO_AUDIO, record.get(_AUDIOFOLDER_AUDIO)) if isinstance(record, dict) else None
    if not isinstance(written, str):
        raise InputError(f"{where}: expected an object with {_NEMO_AUDIO} and text")
    audio = listed_path(manifest.parent, written.strip())
    texts, speakers = (["text"], ["speaker", "speaker_id"]) if _NEMO_AUDIO in record else (TEXT_KEYS, SPEAKER_KEYS)
    speaker = next((str(record[key]) for key in speakers if record.get(key) is not None), None)
    transcript: str | Path | Fault
    if isinstance(record.get("text_filepath"), str) and not isinstance(record.get("text"), str):
        transcript = listed_path(manifest.parent, record["text_filepath"])
    else:
        untold = no_transcript(f"{where}: {audio.name} has no string under 'text'")
        transcript = next((record[key] for key in texts if isinstance(record.get(key), str)), untold)
    entry = Entry(audio, transcript, speaker, _seconds(record, "duration", where) or None)
    # NeMo would also cut a file at a duration alone, but such a duration is as likely to be a mistake.
    return entry if record.get("offset") is None else _as_part(entry, _seconds(record, "offset", where))


def _as_part(entry: Entry, offset: float) -> Entry:
    assert isinstance(entry.audio, Path)
    end = entry.stated_seconds and round(offset + entry.stated_seconds, 9)
    # Many programs write an offset of 0 for whole files, whose duration is then checked as any other.
    part = Segment(entry.audio, offset, end, may_be_whole=not offset)
    return entry._replace(audio=part, stated_seconds=None if offset else entry.stated_seconds)


def _seconds(record: dict[str, Any], key: str, where: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (seconds := float(record.get(key) or 0)) < math.inf:
            return seconds
    raise InputError(f"{where}: {key} must be a number of seconds, not {record[key]!r}")
