"""Files that list recordings, and the folders of them that Common Voice, Kaldi and audiofolder keep."""

from collections.abc import Callable
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.tables import WORKBOOK_SUFFIXES
from mishear.datamodules.corpora.hugging_face import read_parquet
from mishear.datamodules.corpus import Corpus, Reader, ReadOnce, Utterance, split_named
from mishear.datamodules.manifests.entries import Entry, to_utterances
from mishear.datamodules.manifests.json_files import read_json_manifest
from mishear.datamodules.manifests.kaldi import RECORDINGS, read_kaldi
from mishear.datamodules.manifests.sheets import COMMON_VOICE_CLIPS, read_sheet

_KINDS: dict[str, Callable[[Path], list[Entry]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES), read_sheet),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz"), read_json_manifest),
    ".scp": read_kaldi,
    ".parquet": read_parquet,
}
_COMMON_VOICE_TABLES = ("train.tsv", "test.tsv", "dev.tsv")
_FOLDER_MANIFESTS = (RECORDINGS, "metadata.csv", "metadata.jsonl", "metadata.parquet", "cuts.jsonl.gz", "cuts.jsonl")


def open_manifest(manifest: Path) -> Corpus:
    """Return all that a manifest lists as one set."""
    return Corpus.unsplit(str(manifest), _reader(manifest))


def is_common_voice(folder: Path) -> bool:
    """Say whether `folder` is one language of Common Voice."""
    return (folder / COMMON_VOICE_CLIPS).is_dir() and any((folder / name).is_file() for name in _COMMON_VOICE_TABLES)


def open_common_voice(folder: Path) -> Corpus:
    """Return a Common Voice folder with its published splits."""
    train, test, dev = (_reader(folder / name) if (folder / name).is_file() else None for name in _COMMON_VOICE_TABLES)
    return Corpus(str(folder), train=train, test=test, validation=dev)


def has_manifests(folder: Path) -> bool:
    """Say whether `folder`, or a split's folder in it, has a manifest with a fixed name, such as `wav.scp`."""
    return bool(_manifest_in(folder) or _manifests_of_splits(folder))


def open_manifests(folder: Path) -> Corpus:
    """Return a folder of which `has_manifests` holds."""
    if manifest := _manifest_in(folder):
        return Corpus.unsplit(str(folder), _reader(manifest))
    return Corpus.of_splits(str(folder), {name: _reader(own) for name, own in _manifests_of_splits(folder).items()})


def _manifest_in(folder: Path) -> Path | None:
    return next((folder / name for name in _FOLDER_MANIFESTS if (folder / name).is_file()), None)


def _manifests_of_splits(folder: Path) -> dict[str, Path]:
    splits = sorted(own for pattern in ("*/", "data/*/") for own in folder.glob(pattern) if split_named(own.name))
    return {split.name: manifest for split in splits if (manifest := _manifest_in(split))}


def _reader(manifest: Path) -> Reader:
    for suffix, read_entries in _KINDS.items():
        if manifest.name.lower().endswith(suffix):
            return ReadOnce(_read, read_entries, manifest)
    raise InputError(f"{manifest} is not a manifest: those end in {', '.join(_KINDS)}")


def _read(read_entries: Callable[[Path], list[Entry]], manifest: Path) -> list[Utterance]:
    return to_utterances(read_entries(manifest))
