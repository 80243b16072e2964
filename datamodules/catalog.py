"""From what `--data` takes to a corpus."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from mishear.core.audio import is_audio_name
from mishear.core.download import cache_folder
from mishear.core.errors import InputError
from mishear.datamodules.corpora import an4, hugging_face, librimix, librispeech
from mishear.datamodules.corpora.audio_folder import is_audio_folder, open_audio_folder, open_recordings
from mishear.datamodules.corpora.in_memory import Pairs, open_pairs
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.manifests import catalog as manifests
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.sample.reader import open_sample

Data = str | os.PathLike[str] | Corpus | Pairs | Mapping[str, Pairs]


def local_path(name: str) -> Path | None:
    """Return the folder into which the corpus of this name was downloaded, if it was."""
    corpus, _, split = name.partition("/")
    folder = {"an4": "an4", "librispeech": "LibriSpeech"}.get(corpus)
    return path if folder and (path := cache_folder() / "data" / folder / split).is_dir() else None


def open_corpus(data: Data, mixtures: MixtureOptions | None = None, needs_texts: bool = True) -> Corpus:
    """Return the corpus that `data` stands for. Its splits are listed only when they are read.

    Args:
        data: Anything that `--data` takes, a `Corpus`, a Hugging Face `Dataset` or `DatasetDict`, or a sequence of
            (audio, text). There, audio is a path, floats of shape (samples,) at 16 kHz, or (samples, sample_rate).
        mixtures: What LibriMix needs beside its own files.
        needs_texts: If not, any recording or folder of recordings is a corpus too.
    """
    if isinstance(data, Corpus):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_named(os.fspath(data), mixtures or MixtureOptions(), needs_texts)
    if hugging_face.is_dataset(data):
        return hugging_face.open_dataset(data)
    if isinstance(data, Mapping) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(f"data must be a path, a name or a sequence of (audio, text), not a {type(data).__name__}")
    return open_pairs(data)


def _open_named(data: str, mixtures: MixtureOptions, needs_texts: bool) -> Corpus:
    path = Path(data).expanduser()
    if data == "sample":
        return open_sample()
    if data.startswith(hugging_face.PREFIX):
        return hugging_face.open_dataset_id(data)
    kinds: list[tuple[Callable[[Path], bool], Callable[[Path], Corpus]]] = [  # the first that matches counts
        (librimix.is_librimix_table, partial(librimix.open_librimix_table, options=mixtures)),
        (lambda path: not needs_texts and path.is_file() and is_audio_name(path.name), open_recordings),
        (Path.is_file, manifests.open_manifest),
        (an4.is_an4, an4.open_an4),
        (librispeech.is_librispeech_root, librispeech.open_librispeech_root),
        (librispeech.is_librispeech_split, librispeech.open_librispeech_split),
        (manifests.is_common_voice, manifests.open_common_voice),
        (librimix.is_librimix_folder, partial(librimix.open_librimix_folder, options=mixtures)),
        (is_audio_folder, open_audio_folder if needs_texts else open_recordings),
        (manifests.has_manifests, manifests.open_manifests),
        (hugging_face.is_dataset_folder, hugging_face.open_dataset_folder),
        (lambda path: not needs_texts and path.is_dir(), open_recordings),
    ]
    for matches, open_path in kinds:
        if matches(path):
            return open_path(path)
    if path.is_dir():
        raise InputError(
            f"{data} is not an AN4, LibriSpeech, Libri2Mix, Common Voice, Kaldi or Hugging Face folder, and no audio "
            "file in it has a .txt file beside it; add those, or give a manifest"
        )
    if data == "an4":
        return an4.download_an4()
    name, _, split = data.partition("/")
    if name == "librispeech":
        return librispeech.download_librispeech(split or None)
    names = "sample, an4, librispeech, librispeech/SPLIT, and hf:OWNER/NAME for a Hugging Face data set"
    raise InputError(f"no such path or corpus: {data}; names are {names}")
