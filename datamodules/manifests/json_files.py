"""deepspeech.pytorch's JSON and NeMo's JSON Lines. Both are usually named .json, so the content decides."""

import json
import math
from pathlib import Path
from typing import Any

from mishear.core.errors import InputError
from mishear.core.tables import read_listing
from mishear.datamodules.corpus import SEGMENT, Fault, no_transcript
from mishear.datamodules.manifests.entries import Entry, listed_path

_NEMO_AUDIO = "audio_filepath"


def read_json_manifest(manifest: Path) -> list[Entry]:
    text = read_listing(manifest)
    if not text.strip():
        return []
    try:
        content = _parse(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _invalid(manifest, error.lineno, error) from None
        return _nemo_lines(manifest, text)
    if isinstance(content, list):
        return [_nemo_entry(manifest, f"item {number}", item) for number, item in enumerate(content, start=1)]
    if isinstance(content, dict) and _NEMO_AUDIO in content:
        return [_nemo_entry(manifest, "line 1", content)]
    return _deepspeech_entries(manifest, content)


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", text, 0) from None


_DECODER = json.JSONDecoder(object_hook=lambda record: {key.lower(): value for key, value in record.items()})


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
        raise InputError(
            f"{manifest} needs 'samples', a list of objects with wav_path and transcript_path, "
            f"or else an object with {_NEMO_AUDIO} and text on each line"
        ) from None


def _nemo_lines(manifest: Path, text: str) -> list[Entry]:
    entries = []
    for number, line in enumerate(text.split("\n"), start=1):  # splitlines would also part a text at U+2028
        if line.strip():
            try:
                entries.append(_nemo_entry(manifest, f"line {number}", _parse(line)))
            except json.JSONDecodeError as error:
                raise _invalid(manifest, number, error) from None
    return entries


def _nemo_entry(manifest: Path, place: str, record: Any) -> Entry:
    where = f"{manifest}, {place}"
    if not isinstance(record, dict) or not isinstance(record.get(_NEMO_AUDIO), str):
        raise InputError(f"{where}: expected an object with {_NEMO_AUDIO} and text")
    audio = listed_path(manifest.parent, record[_NEMO_AUDIO].strip())
    speaker = next((str(record[key]) for key in ("speaker", "speaker_id") if record.get(key) is not None), None)
    if offset := _seconds(record, "offset", where):
        detail = f"{where}: the text is for a part of {audio}, from {offset:g} s; cut that part into a file of its own"
        return Entry(audio, Fault(SEGMENT, detail), speaker, id_suffix=f"@{offset}")
    transcript: str | Path | Fault
    if isinstance(record.get("text"), str):
        transcript = record["text"]
    elif isinstance(record.get("text_filepath"), str):
        transcript = listed_path(manifest.parent, record["text_filepath"])
    else:
        transcript = no_transcript(f"{where}: {audio.name} has no string under 'text'")
    return Entry(audio, transcript, speaker, _seconds(record, "duration", where) or None)


def _seconds(record: dict[str, Any], key: str, where: str) -> float:
    try:
        seconds = float(record.get(key) or 0)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{where}: {key} must be a number of seconds, not {record[key]!r}")
    return seconds
