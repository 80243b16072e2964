"""From what `--data` takes to a corpus."""

from pathlib import Path

from mishear.core.errors import InputError
from mishear.datamodules import an4, librispeech
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.manifests import open_manifest
from mishear.datamodules.sample.reader import open_sample

_FOLDER_KINDS = (
    (an4.is_an4, an4.open_an4),
    (librispeech.is_librispeech_root, librispeech.open_librispeech_root),
    (librispeech.is_librispeech_split, librispeech.open_librispeech_split),
)


def open_corpus(data: str) -> Corpus:
    """`sample`, a path whose kind shows on disk, or the name of a corpus to download."""
    path = Path(data).expanduser()
    if data == "sample":
        return open_sample()
    if path.is_file():
        return open_manifest(path)
    for matches, open_folder in _FOLDER_KINDS:
        if matches(path):
            return open_folder(path)
    if path.is_dir():
        raise InputError(f"{data} is not an AN4 or LibriSpeech folder; list other audio in a manifest")
    if data == "an4":
        return an4.download_an4()
    name, _, split = data.partition("/")
    if name == "librispeech":
        return librispeech.download_librispeech(split or None)
    raise InputError(f"no such path or corpus: {data}; names are sample, an4, librispeech and librispeech/SPLIT")
