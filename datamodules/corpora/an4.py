"""CMU's AN4: spelled names, numbers and short commands."""

import re
from functools import partial
from pathlib import Path

from mishear.core.download import cache_folder, fetch_folder
from mishear.core.files import read_text
from mishear.datamodules.corpus import Corpus, Utterance, no_transcript

COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"
ARCHIVE_URL = f"https://github.com/cmusphinx/an4/archive/{COMMIT}.tar.gz"
_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<id>[^()]+)\)")


def is_an4(folder: Path) -> bool:
    """Say whether `folder` is a copy of AN4."""
    return any(folder.glob("etc/an4_*.fileids"))


def open_an4(folder: Path) -> Corpus:
    """Return AN4's training and test splits."""
    return Corpus(str(folder), train=partial(_read, folder, "train"), test=partial(_read, folder, "test"))


def download_an4() -> Corpus:
    """Return AN4 from the cache, after downloading it if it is not there."""
    return open_an4(fetch_folder(ARCHIVE_URL, cache_folder() / "data" / "an4", f"an4-{COMMIT}"))


def _read(folder: Path, split: str) -> list[Utterance]:
    transcription = folder / "etc" / f"an4_{split}.transcription"
    matches = (_LINE.fullmatch(line.strip()) for line in read_text(transcription).splitlines())
    texts = {match["id"]: match["text"].strip() for match in matches if match}
    utterances = []
    for file_id in read_text(folder / "etc" / f"an4_{split}.fileids").split():
        path = folder / "wav" / f"{file_id}.wav"
        fault = None if path.stem in texts else no_transcript(f"{transcription} has no line for {path.stem}")
        utterances.append(Utterance(path.stem, path, (texts.get(path.stem, ""),), path.parent.name, fault=fault))
    return utterances
