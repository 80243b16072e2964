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
from mishear.datamodules.manifests.times import UNIT_NAMES, ambiguous_time, parse_time, seconds_in, without_thousands
from mishear.datamodules.segments import Segment

COMMON_VOICE_CLIPS = "clips"
# Column names, in lower case and without spaces or punctuation.
_AUDIO = re.compile(r"(audio|wav|clip|recording|file)?(file)?(path|name)?")
_TEXT = re.compile(r"(text|txt|transcript|transcription|sentence|reference|groundtruth|words)s?(file)?(path)?")
_SPEAKER = re.compile(r"(speaker|spk|client)(id|name)?")
_TIME_UNIT = rf"(?P<unit>{UNIT_NAMES})|(?P<count>samples?|frames?)|h*m+s+"
_TIME = f"(?:seg|segment|time)?(?:{{}})(?:time)?(?:in)?(?:{_TIME_UNIT})?"
_START, _END, _DURATION = (re.compile(_TIME.format(n)) for n in ("offset|start|begin|onset", "end|stop", "duration"))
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
    span: tuple[float, float | None] | None = None  # start and end, in seconds


def read_sheet(sheet: Path) -> list[Entry]:
    """Return the entries of a CSV, a TSV or a workbook."""
    lines = read_table(sheet, is_audio_name, literal_quotes=_is_as_common_voice_wrote_it(sheet))
    first = next((index for index, line in enumerate(lines) if any(map(is_audio_name, line.cells))), len(lines))
    header = next((index for index in reversed(range(first)) if _is_header(lines[index])), None)
    rows = _without_header(sheet, lines) if header is None else _under_header(sheet, lines[header], lines[header + 1 :])
    is_named_text = header is not None and "words" not in map(str.lower, lines[header].cells)
    if rows and not is_named_text and all(_NUMBER.fullmatch(row.text) for row in rows):
        raise InputError(f"{sheet} has numbers where texts should be; head the column of what is said with 'text'")
    folder, texts_are_files = _audio_folder(sheet, rows), _names_files(sheet, [row.text for row in rows])
    entries = []
    for number, audio, text, speaker, span in rows:
        if not audio:
            raise InputError(f"{sheet}, line {number} names no audio file; add one or delete the line")
        path = listed_path(folder, audio)
        entry = Entry(Segment(path, *span) if span else path, text, speaker or None)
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


def _columns(header: TableLine, pattern: re.Pattern[str]) -> dict[int, re.Match[str]]:
    names = (re.sub(r"[\W_]", "", cell.lower()) for cell in header.cells)
    return {column: match for column, name in enumerate(names) if name and (match := pattern.fullmatch(name))}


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
    text, *others = _columns(header, _TEXT)
    if others:
        names = " and ".join(repr(header.cells[column]) for column in (text, *others))
        raise InputError(f"{sheet} has texts under both {names}; rename the one not to use")
    audio, speaker = _audio_column(sheet, header, lines, text), min(_columns(header, _SPEAKER), default=None)
    # A separator inside a text pushes the later cells to the right, and the last of them may be empty.
    longest = max(len(header.cells), min(len(line.cells) for line in lines))
    for line in lines:
        if any(line.cells[width:]) or (text < width - 1 and len(line.cells) > longest):
            raise InputError(
                f"{sheet}, line {line.number}: {len(line.cells)} cells under {width} column names; "
                "quote a text that holds the separator, and name every column"
            )
    spans = zip(lines, _spans(sheet, header, lines), strict=True)
    return [_Row(own.number, _cell(own, audio), _cell(own, text), _cell(own, speaker), span) for own, span in spans]


def _cell(line: TableLine, column: int | None) -> str:
    return line.cells[column] if column is not None and column < len(line.cells) else ""


def _spans(sheet: Path, header: TableLine, lines: Sequence[TableLine]) -> list[tuple[float, float | None] | None]:
    """A row without a start and an end is a whole file, whatever its duration."""
    starts, ends = (_times(sheet, header, lines, pattern) for pattern in (_START, _END))
    if _columns(header, _START) and not _columns(header, _END):
        durations = zip(starts, _times(sheet, header, lines, _DURATION), strict=True)
        ends = [None if start is None or length is None else round(start + length, 9) for start, length in durations]
    return [None if start is end is None else (start or 0.0, end) for start, end in zip(starts, ends, strict=True)]


def _times(sheet: Path, header: TableLine, lines: Sequence[TableLine], pattern: re.Pattern[str]) -> list[float | None]:
    if not (found := _columns(header, pattern)):
        return [None] * len(lines)
    (column, name), *others = found.items()
    title, unit, cells = header.cells[column], seconds_in(name["unit"]), [_cell(line, column) for line in lines]
    if others:
        raise InputError(f"{sheet} has times under both {title!r} and {header.cells[others[0][0]]!r}; rename one")
    if name["count"]:
        raise InputError(f"{sheet} counts {title!r} in samples or frames; give the times in seconds")
    # The times of one sheet share their decimal mark.
    beside = [_cell(line, own) for kind in (_START, _END) for own in _columns(header, kind) for line in lines]
    cells, beside = without_thousands(cells, beside), without_thousands(beside, beside)
    times, doubtful = [parse_time(cell, unit) for cell in cells], ambiguous_time(cells + beside, unit)
    for line, cell, time in zip(lines, cells, times, strict=True):
        if cell and (time is None or cell == doubtful):
            cause = "could be a decimal or thousands" if cell == doubtful else "is not a time in the recording"
            raise InputError(
                f"{sheet}, line {line.number}: {cell!r} under {title!r} {cause}; write times as 62.5 or 1:02.5, "
                "or rename the column if each row is a whole file"
            )
    return times


def _audio_column(sheet: Path, header: TableLine, lines: Sequence[TableLine], text: int) -> int:
    sample, named = lines[:_SAMPLED_ROWS], list(_columns(header, _AUDIO))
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
