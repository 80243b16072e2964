"""The corpus `sample`."""

import csv
from functools import partial
from pathlib import Path

from mishear.core.files import read_text
from mishear.datamodules.corpus import Corpus, Split, Utterance

FOLDER = Path(__file__).parent
INDEX = FOLDER / "sentences.tsv"


def audio_path(name: str) -> Path:
    """Return the file of the utterance with this id."""
    return FOLDER / "audio" / f"{name}.opus"


def open_sample() -> Corpus:
    """Return the bundled synthetic speech."""
    return Corpus("sample", partial(_read, "train"), partial(_read, "test"), partial(_read, "validation"))


def _read(split: Split) -> list[Utterance]:
    rows = csv.DictReader(read_text(INDEX).splitlines(), delimiter="\t")
    return [
        Utterance(row["id"], audio_path(row["id"]), (row["text"],), row["voice"])
        for row in rows
        if row["split"] == split
    ]
