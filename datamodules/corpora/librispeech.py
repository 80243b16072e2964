"""LibriSpeech: one split, or the folder that holds several."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mishear.core.audio import audio_seconds
from mishear.core.batch import Transcripts
from mishear.core.download import cache_folder, fetch_folder
from mishear.core.errors import InputError, choose
from mishear.core.files import read_text
from mishear.core.progress import tracked
from mishear.datamodules.corpus import Corpus, Fault, Reader, Utterance, no_transcript

OPENSLR_URL = "https://www.openslr.org/resources"
# OpenSLR's resource number, and the archive's MD5.
ARCHIVES = {
    "dev-clean": (12, "42e2234ba48799c1f50f24a7926300a1"),
    "dev-other": (12, "c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean": (12, "32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other": (12, "fb5a50374b501bb3bac4815ee91d3135"),
    "train-clean-100": (12, "2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360": (12, "c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500": (12, "d1a0fd59409feb2c614ce4d30c387708"),
    "dev-clean-2": (31, "6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-5": (31, "5df7d4e78065366204ca6845bb08f490"),
}
_TRANSCRIPTS = "*/*/[!.]*.trans.txt"  # not the "._" twins that macOS leaves on foreign disks
_RESAMPLING_SLACK = 0.001  # seconds


class TranscriptFinder:
    """Looks utterances up by id, in the given folder or else in a `LibriSpeech` beside a folder above `near`."""

    def __init__(self, folder: str | None, near: Path) -> None:
        beside = (above / "LibriSpeech" for above in near.resolve().parents if (above / "LibriSpeech").is_dir())
        root = next(beside, None) if folder is None else Path(folder).expanduser()
        if root is None:
            raise InputError(f"{near} has no transcripts; give LibriSpeech's folder as --librispeech")
        self.root = root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root
        self._splits = [self.root, *sorted(self.root.iterdir())]
        self._found: dict[str, tuple[str, Path]] = {}

    def texts(self, utterances: Sequence[str], mixture: str) -> tuple[Transcripts, Fault | None]:
        """Return the texts of a mixture's utterances, and a fault if any is not listed."""
        texts = tuple(map(self._text, utterances))
        if all(texts):
            return texts, None
        unlisted = " or ".join(name for name, text in zip(utterances, texts, strict=True) if not text)
        return texts, no_transcript(
            f"the mixture {mixture} has no transcript: {self.root} does not list {unlisted}; "
            "give a --librispeech that does, or take the mixture out"
        )

    def audio_file(self, utterance: str) -> Path:
        """Return the file of an utterance whose text was looked up."""
        return (self._found[utterance][1] if utterance in self._found else self.root) / f"{utterance}.flac"

    def outlasts(self, utterances: Sequence[str], mixture: Path) -> bool:
        """Say whether any of these utterances is longer than their mixture."""
        present = [path for path in map(self.audio_file, utterances) if path.is_file()]
        try:
            return any(audio_seconds(path) > audio_seconds(mixture) + _RESAMPLING_SLACK for path in present)
        except InputError:  # screening names an unreadable mixture, together with any others
            return False

    def _text(self, utterance: str) -> str:
        chapter = utterance.rpartition("-")[0]
        for split in self._splits if utterance not in self._found else ():
            if (transcript := split.joinpath(*chapter.split("-"), f"{chapter}.trans.txt")).is_file():
                self._found |= {name: (text, transcript.parent) for name, text in _texts(transcript).items() if text}
        return self._found[utterance][0] if utterance in self._found else ""


def is_librispeech_split(folder: Path) -> bool:
    """Say whether `folder` holds speakers' chapters with their transcripts."""
    return any(folder.glob(_TRANSCRIPTS))


def is_librispeech_root(folder: Path) -> bool:
    """Say whether `folder` holds any of LibriSpeech's splits."""
    return any(is_librispeech_split(folder / split) for split in ARCHIVES)


def open_librispeech_split(folder: Path) -> Corpus:
    """Return one split as one set."""
    return Corpus.unsplit(str(folder), partial(_read, [folder]))


def open_librispeech_root(root: Path) -> Corpus:
    """Return every training split present, and the clean validation and test splits where there are such."""

    def reader(prefix: str, most: int | None = None) -> Reader | None:
        folders = [root / split for split in ARCHIVES if split.startswith(prefix) and (root / split).is_dir()]
        return partial(_read, folders[:most]) if folders else None

    return Corpus(str(root), train=reader("train"), test=reader("test", 1), validation=reader("dev", 1))


def download_librispeech(split: str | None) -> Corpus:
    """Return LibriSpeech, or one split of it. Each split is downloaded when it is first read."""
    if split is not None:
        choose("LibriSpeech split", split, ARCHIVES)
        return Corpus.unsplit(f"librispeech/{split}", partial(_download_and_read, split))
    train = partial(_download_and_read, "train-clean-100", "train-clean-360", "train-other-500")
    test, validation = partial(_download_and_read, "test-clean"), partial(_download_and_read, "dev-clean")
    return Corpus("librispeech", train, test, validation)


def _download_and_read(*splits: str) -> list[Utterance]:
    return _read([_download(split) for split in splits])


def _download(split: str) -> Path:
    (number, md5), inner = ARCHIVES[split], f"LibriSpeech/{split}"
    return fetch_folder(f"{OPENSLR_URL}/{number}/{split}.tar.gz", cache_folder() / "data" / inner, inner, md5)


def _read(folders: Sequence[Path]) -> list[Utterance]:
    # Keyed by id, because Mini LibriSpeech repeats utterances of the full splits.
    utterances: dict[str, Utterance] = {}
    chapters = sorted(path for folder in folders for path in folder.glob("[!.]*/[!.]*") if path.is_dir())
    for chapter in tracked(chapters, "Reading transcripts", len(chapters), "chapters"):
        files = sorted(name for name in os.listdir(chapter) if not name.startswith("."))  # noqa: PTH208 (far faster)
        texts: dict[str, str | None] = {}
        for transcript in (name for name in files if name.endswith(".trans.txt")):
            texts |= _texts(chapter / transcript)
        for file in files:
            if file.endswith(".flac"):
                texts.setdefault(file.removesuffix(".flac"), None)
        for name, text in texts.items():
            path = chapter / f"{name}.flac"
            fault = no_transcript(f"{path} has no line in a .trans.txt file beside it") if text is None else None
            utterances[name] = Utterance(name, path, (text or "",), name.partition("-")[0], fault=fault)
    return list(utterances.values())


def _texts(transcript: Path) -> dict[str, str]:
    return {name: " ".join(words) for name, *words in filter(None, map(str.split, read_text(transcript).splitlines()))}
