"""Hugging Face `datasets`. The library finds the rows, and our own decoder reads their audio, one row at a time."""

import glob
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mishear.core.audio import Recording, as_recording, read_recording
from mishear.core.decoding import NamedBytes
from mishear.core.download import cache_folder
from mishear.core.errors import InputError, choose
from mishear.datamodules.clips import Audio, IndexKey, StoredClip, stamp_of
from mishear.datamodules.corpus import MISSING, Corpus, Fault, ReadOnce, Utterance, no_transcript
from mishear.datamodules.extras import import_extra
from mishear.datamodules.manifests.entries import (
    SPEAKER_KEYS,
    TEXT_KEYS,
    Entry,
    check_is_file_name,
    listed_path,
    to_utterances,
)

PREFIX = "hf:"
_AUDIO_KEYS = ("audio", "file_name", "audio_filepath", "audio_path", "path", "file", "wav")
_ID_KEYS = ("id", "utterance_id", "utt_id", "audio_id", "segment_id")
_START_KEYS = ("offset", "start", "start_time", "begin", "begin_time")
_ROWS_AT_ONCE = 256


class _Row(StoredClip):
    """Audio inside a table, which the library maps from its files and does not load."""

    def __init__(self, name: str, column: Any, row: int, key: IndexKey | None) -> None:
        super().__init__(f"row {row} of {name}")
        self.column, self.row, self.key = column, row, key

    def decode(self) -> Recording:
        cell = self.column[self.row].column(0)[0]
        if "bytes" in cell:
            return read_recording(NamedBytes(self.name, cell["bytes"].as_py()))
        return as_recording(np.asarray(cell["array"].values), cell["sampling_rate"].as_py())

    def index_key(self) -> IndexKey | None:
        return self.key


def is_dataset(data: object) -> bool:
    """Say whether `data` is an object of the library, without importing that."""
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return isinstance(data, tuple(getattr(sys.modules.get("datasets"), kind, ()) for kind in kinds))


def open_dataset(data: Any, name: str = "the given dataset", folder: Path = Path()) -> Corpus:
    """Return a `Dataset` as one set, or a `DatasetDict` with its splits. Relative paths start from `folder`."""
    splits = {str(split): own for split, own in data.items()} if isinstance(data, Mapping) else {"": data}
    if not all(hasattr(own, "cache_files") for own in splits.values()):
        raise InputError(f"{name} is streamed, and batching by length needs all its rows; load it without streaming")
    return Corpus.of_splits(name, {split: ReadOnce(_read, own, name, split, folder) for split, own in splits.items()})


def is_dataset_folder(folder: Path) -> bool:
    """Say whether `folder` was written by `save_to_disk`, or holds Parquet files."""
    return _was_saved(folder) or any(any(folder.glob(f"{above}*.parquet")) for above in ("", "*/", "*/*/"))


def open_dataset_folder(folder: Path) -> Corpus:
    """Return a folder of which `is_dataset_folder` holds."""
    return _open(str(folder), str(folder), None, None)


def open_dataset_id(name: str) -> Corpus:
    """Return `hf:ID[:CONFIG[:SPLIT]]`, where the id may also be a folder. Only splits that are read are downloaded."""
    source, config, split, *rest = [*name.removeprefix(PREFIX).split(":"), "", ""]
    if not source or any(rest) or "//" in name:
        raise InputError(f"{name} is not of the form {PREFIX}OWNER/NAME, with :CONFIG and :SPLIT after it if needed")
    return _open(name, source, config or None, split or None)


def read_parquet(file: Path) -> list[Entry]:
    """Return the rows of one Parquet file."""
    with _library(file) as datasets:
        dataset = datasets.Dataset.from_parquet(glob.escape(str(file.absolute())), cache_dir=_local_cache())
    return _entries(dataset, str(file), "", file.parent)


def _was_saved(folder: Path) -> bool:
    is_one_split = (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    return is_one_split or (folder / "dataset_dict.json").is_file()


def _local_cache() -> str:
    return str(cache_folder() / "datasets")


@contextmanager
def _library(name: object) -> Iterator[Any]:
    """The library, with its failures as one line, and without its own reports of them."""
    datasets, logger = import_extra("datasets", name), logging.getLogger("datasets")
    level, hides_bars = logger.level, not (sys.stderr.isatty() or datasets.are_progress_bars_disabled())
    logger.setLevel(logging.CRITICAL)
    if hides_bars:
        datasets.disable_progress_bars()
    try:
        yield datasets
    except Exception as error:  # it raises a dozen kinds, from as many libraries
        cause = error.__cause__ if type(error).__name__ == "DatasetGenerationError" else None
        raise InputError(f"cannot load {name}: {' '.join(str(cause or error).split())}") from None
    finally:
        logger.setLevel(level)
        if hides_bars:
            datasets.enable_progress_bars()


def _open(name: str, source: str, config: str | None, split: str | None) -> Corpus:
    folder, options = Path(source).expanduser(), {"path": source, "name": config}
    if _was_saved(folder):
        with _library(name) as datasets:
            saved = datasets.load_from_disk(str(folder.absolute()), keep_in_memory=False)
        splits = saved if isinstance(saved, Mapping) else {}
        return open_dataset(choose(f"split of {source}", split, splits) if split else saved, name, folder)
    if folder.is_dir():
        options |= {"path": str(folder.absolute()), "cache_dir": _local_cache()}
    with _library(name) as datasets:
        builder = datasets.load_dataset_builder(**options)  # from version 4 on, it refuses a data set's own script
        files = builder.config.data_files or dict.fromkeys(builder.info.splits)  # offline, only the cache is known
    readers = {str(own): ReadOnce(_load, name, options, str(own), files[own], folder) for own in files}
    return Corpus.of_splits(name, {split: choose(f"split of {source}", split, readers)} if split else readers)


def _load(name: str, options: dict[str, Any], split: str, files: Sequence[str] | None, folder: Path) -> list[Utterance]:
    with _library(name) as datasets:
        # Left to itself, the library would download every split, and then miss the others in its checks.
        own = {"data_files": {split: files}, "verification_mode": "no_checks"} if files else {}
        dataset = datasets.load_dataset(**options, split=split, keep_in_memory=False, **own)
    return _read(dataset, name, split, folder)


def _read(dataset: Any, name: str, split: str, folder: Path) -> list[Utterance]:
    return to_utterances(_entries(dataset, f"{name} ({split})" if split else name, split, folder))


def _entries(dataset: Any, name: str, split: str, folder: Path) -> list[Entry]:
    table = dataset.with_format("arrow")  # in which the library decodes nothing
    columns = {column.lower(): column for column in dataset.column_names}
    of_audio = [column for column, kind in dataset.features.items() if type(kind).__name__ == "Audio"]
    audio = of_audio[0] if len(of_audio) == 1 else next((columns[key] for key in _AUDIO_KEYS if key in columns), None)
    if audio is None or not columns.keys() & TEXT_KEYS:
        wanted = "audio" if audio is None else "text"
        raise InputError(f"{name} has the columns {', '.join(dataset.column_names)}; rename one to {wanted!r}")

    def values(keys: Sequence[str]) -> list[Any]:
        column = next((columns[key] for key in keys if key in columns), None)
        return table.select_columns(column)[:].column(0).to_pylist() if column else [None] * len(dataset)

    cells = list(_audio_cells(dataset, table.select_columns(audio), name, folder))
    files = [clip for clip, _ in cells if isinstance(clip, Path)]
    # Where each row has audio of its own, its times only tell where that was cut from.
    if len(set(files)) < len(files) and columns.keys() & _START_KEYS:
        raise InputError(f"the rows of {name} are parts of longer files; save them with to_csv, and give that file")
    numbers = [f"{split}-{row}" if split else str(row) for row in range(len(cells))]
    candidates = values(_ID_KEYS), [Path(path).stem if path else None for _, path in cells], numbers
    ids = next(own for own in candidates if None not in own and len(set(map(str, own))) == len(own))
    entries = []
    for row, ((clip, _), text, speaker) in enumerate(zip(cells, values(TEXT_KEYS), values(SPEAKER_KEYS), strict=True)):
        said = text if isinstance(text, str) else no_transcript(f"row {row} of {name} has no text")
        if clip is None:
            clip, said = folder, Fault(MISSING, f"row {row} of {name} has no audio")
        entries.append(Entry(clip, said, None if speaker is None else str(speaker), id=str(ids[row])))
    return entries


def _audio_cells(dataset: Any, column: Any, name: str, folder: Path) -> Iterator[tuple[Audio | None, str | None]]:
    """Each row's audio, and the name that its file has or had."""
    files = [Path(file["filename"]) for file in dataset.cache_files]
    stamp = stamp_of(files[0]).replace(":", "-") if files else ""
    cells = (cell for batch in column.iter(_ROWS_AT_ONCE) for cell in batch.column(0))
    for row, cell in enumerate(cells):
        fields = dict(cell.items()) if isinstance(cell, Mapping) else {"path": cell}
        fields = {key: field for key, field in fields.items() if field is not None and field.is_valid}
        if not isinstance(path := fields["path"].as_py() if "path" in fields else None, str | None):
            raise InputError(f"the column {column.column_names[0]!r} of {name} holds neither audio nor file names")
        if "bytes" in fields or fields.keys() >= {"array", "sampling_rate"}:
            size = fields["bytes"].as_buffer().size if "bytes" in fields else 0
            # The fingerprint tells apart the selections and orders of one file's rows.
            key = IndexKey(f"{files[0]}/{column._fingerprint}", str(row), f"{size}:{stamp}") if files else None
            yield _Row(name, column, row, key), path
        else:
            check_is_file_name(f"row {row} of {name}", path or "")
            yield (listed_path(folder, path) if path else None), path
