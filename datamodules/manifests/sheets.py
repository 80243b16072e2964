"""Tables of recordings: a spreadsheet of paths and texts, Common Voice's TSV, and deepspeech.pytorch's CSV."""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mishear.core.audio import is_audio_name
from mishear.core.errors import InputError
from mishear.core.tables import TableLine, read_table
from mishear.datamodules.corpus import no_transcript
from mishear.datamodules.manifests.entries import Entry, listed_path

COMMON_VOICE_CLIPS = "clips"
# Column names, in lower case and without spaces or punctuation.
_AUDIO = re.compile(r"(audio|wav|clip|recording|file)?(file)?(path|name)?")
_TEXT = re.compile(r"(text|txt|transcript|transcription|sentence|reference|groundtruth|words)s?(file)?(path)?")
_SPEAKER = re.compile(r"(speaker|spk|client)(id|name)?")
_SEGMENT = re.compile(r"(offset|start|begin|end|stop)(time)?(s|sec|seconds|ms|samples?|frames?)?")
_TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".trn")
_FILE_SUFFIX = re.compile(r"\.\w+$")
_NUMBER = re.compile(r"[\d.,:]+")  # a length or a count, unless its column says otherwise
_FORMULA_ERROR = re.compile(r"#(NAME\?|N/A|(REF|VALUE|NUM|NULL|DIV/0)!)")
_COMMON_VOICE_START = re.compile(rb'client_id\t.*\n[^"]')
_SAMPLED_ROWS = 100


class _Row(NamedTuple):
    number: int
    audio: str
    text: str
    speaker: str = ""


def read_sheet(sheet: Path) -> list[Entry]:
    lines = read_table(sheet, is_audio_name, literal_quotes=_is_as_common_voice_wrote_it(sheet))
    first = next((index for index, line in enumerate(lines) if any(map(is_audio_name, line.cells))), len(lines))
    header = next((index for index in reversed(range(first)) if _is_header(lines[index])), None)
    rows = _without_header(sheet, lines) if header is None else _under_header(sheet, lines[header], lines[header + 1 :])
    is_named_text = header is not None and "words" not in map(str.lower, lines[header].cells)
    if rows and not is_named_text and all(_NUMBER.fullmatch(row.text) for row in rows):
        raise InputError(f"{sheet} has numbers where texts should be; head the column of what is said with 'text'")
    folder, texts_are_files = _audio_folder(sheet, rows), _names_files(sheet, [row.text for row in rows])
    entries = []
    for number, audio, text, speaker in rows:
        if not audio:
            raise InputError(f"{sheet}, line {number} names no audio file; add one or delete the line")
        entry = Entry(listed_path(folder, audio), text, speaker or None)
        if not text or _FORMULA_ERROR.fullmatch(text):
            entry = entry._replace(transcript=no_transcript(f"{sheet}, line {number}: {audio} has {text or 'no text'}"))
        elif texts_are_files:
            entry = entry._replace(transcript=listed_path(sheet.parent, text))
        entries.append(entry)
    return entries


def _is_transcript_file(cell: str) -> bool:
    return cell.lower().endswith(_TRANSCRIPT_SUFFIXES)


def _is_as_common_voice_wrote_it(sheet: Path) -> bool:
    with sheet.open("rb") as file:
        return bool(_COMMON_VOICE_START.match(file.read(1024).removeprefix(codecs.BOM_UTF8)))


def _columns(header: TableLine, pattern: re.Pattern[str]) -> list[int]:
    names = (re.sub(r"[\W_]", "", cell.lower()) for cell in header.cells)
    return [column for column, name in enumerate(names) if name and pattern.fullmatch(name)]


def _is_header(line: TableLine) -> bool:
    return len(list(filter(None, line.cells))) > 1 and bool(_columns(line, _TEXT))


def _without_header(sheet: Path, lines: Sequence[TableLine]) -> list[_Row]:
    """Two cells a row, in either order. With more, nothing says which is the text."""
    rows: list[_Row] = []
    for line in lines:
        cells = sorted(filter(None, line.cells), key=lambda cell: (not is_audio_name(cell), _is_transcript_file(cell)))
        names_a_file = is_audio_name(cells[0]) or all(map(_FILE_SUFFIX.search, cells))
        if len(cells) == 2 and not names_a_file:  # audio need not have a suffix
            cells.sort(key=lambda cell: _is_transcript_file(cell) or not _exists(sheet.parent, cell))
            names_a_file = _exists(sheet.parent, cells[0])
        if len(cells) == 2 and names_a_file:
            rows.append(_Row(line.number, cells[0], cells[1]))
        elif len(cells) == 1 and is_audio_name(cells[0]):
            rows.append(_Row(line.number, cells[0], ""))
        elif rows or line is lines[-1] or not _is_title(cells):
            raise InputError(
                f"{sheet}, line {line.number}: expected an audio file and its text, found {str(cells)[:120]}; quote a "
                "text or title that holds the separator, and head other tables with the column names path, text "
                "and speaker"
            )
    return rows


def _is_title(cells: Sequence[str]) -> bool:
    return len(cells) == 1 and not any(map(is_audio_name, re.split(r"[\s,;|\"]", cells[0])))


def _under_header(sheet: Path, header: TableLine, lines: Sequence[TableLine]) -> list[_Row]:
    width = max(column for column, name in enumerate(header.cells) if name) + 1
    lines = [line for line in lines if line.cells != header.cells]  # as in files that were joined
    if not lines:
        return []
    if segment := [header.cells[column] for column in _columns(header, _SEGMENT)]:
        raise InputError(
            f"{sheet} has the column {segment[0]!r}, and parts of files are not read; "
            "cut each part into a file of its own, or delete the column if each row is a whole file"
        )
    text, *others = _columns(header, _TEXT)
    if others:
        names = " and ".join(repr(header.cells[column]) for column in (text, *others))
        raise InputError(f"{sheet} has texts under both {names}; rename the one not to use")
    columns = [_audio_column(sheet, header, lines, text), text, *_columns(header, _SPEAKER)[:1]]
    # A separator inside a text pushes the later cells to the right, and the last of them may be empty.
    longest = max(len(header.cells), min(len(line.cells) for line in lines))
    for line in lines:
        if any(line.cells[width:]) or (text < width - 1 and len(line.cells) > longest):
            raise InputError(
                f"{sheet}, line {line.number}: {len(line.cells)} cells under {width} column names; "
                "quote a text that holds the separator, and name every column"
            )
    return [_Row(line.number, *(_cell(line, column) for column in columns)) for line in lines]


def _cell(line: TableLine, column: int) -> str:
    return line.cells[column] if column < len(line.cells) else ""


def _audio_column(sheet: Path, header: TableLine, lines: Sequence[TableLine], text: int) -> int:
    sample, named = lines[:_SAMPLED_ROWS], _columns(header, _AUDIO)
    with_audio = sorted({column for line in sample for column, cell in enumerate(line.cells) if is_audio_name(cell)})
    candidates = [column for column in named if column in with_audio] or with_audio or named
    if len(candidates) > 1:  # such as a file's name beside its path
        candidates = [column for column in candidates if "path" in _cell(header, column).lower()]
    if len(candidates) != 1 or candidates == [text]:
        raise InputError(f"{sheet}, line {header.number}: name one column, and only one, 'path' for the audio files")
    return candidates[0]


def _audio_folder(sheet: Path, rows: Sequence[_Row]) -> Path:
    """Common Voice lists bare names, and keeps the files in a folder beside the table."""
    clips = sheet.parent / COMMON_VOICE_CLIPS
    is_beside = any(_exists(sheet.parent, row.audio) for row in rows[:_SAMPLED_ROWS] if row.audio)
    is_bare = not any(re.search(r"[/\\]", row.audio) for row in rows[:_SAMPLED_ROWS])
    return clips if is_bare and not is_beside and clips.is_dir() else sheet.parent


def _names_files(sheet: Path, texts: Sequence[str]) -> bool:
    """Decided for the whole column, so that the name of a missing file is never taken for what was said."""
    sample = [text for text in texts if text][:_SAMPLED_ROWS]
    if 2 * sum(map(_is_transcript_file, sample)) >= len(sample):
        return True
    return any(_FILE_SUFFIX.search(text) and _exists(sheet.parent, text) for text in sample)


def _exists(folder: Path, written: str) -> bool:
    return os.path.isfile(listed_path(folder, written))  # noqa: PTH113 (Path.is_file raises on a long sentence)
