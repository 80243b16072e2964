"""Files that list recordings, and Common Voice's folder of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.tables import WORKBOOK_SUFFIXES
from mishear.datamodules.corpus import Corpus, Reader, ReadOnce, Utterance
from mishear.datamodules.manifests.entries import Entry, to_utterances
from mishear.datamodules.manifests.json_files import read_json_manifest
from mishear.datamodules.manifests.sheets import COMMON_VOICE_CLIPS, read_sheet

_KINDS: dict[str, Callable[[Path], list[Entry]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES), read_sheet),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json_manifest),
}
_COMMON_VOICE_TABLES = ("train.tsv", "test.tsv", "dev.tsv")


def open_manifest(manifest: Path) -> Corpus:
    if manifest.suffix.lower() not in _KINDS:
        raise InputError(f"{manifest} is not a manifest: those end in {', '.join(_KINDS)}")
    return Corpus.unsplit(str(manifest), _reader(manifest))


def is_common_voice(folder: Path) -> bool:
    return (folder / COMMON_VOICE_CLIPS).is_dir() and any((folder / name).is_file() for name in _COMMON_VOICE_TABLES)


def open_common_voice(folder: Path) -> Corpus:
    train, test, dev = (_reader(folder / name) if (folder / name).is_file() else None for name in _COMMON_VOICE_TABLES)
    return Corpus(str(folder), train=train, test=test, validation=dev)


def _reader(manifest: Path) -> Reader:
    return ReadOnce(partial(_read, manifest))


def _read(manifest: Path) -> list[Utterance]:
    return to_utterances(_KINDS[manifest.suffix.lower()](manifest))
