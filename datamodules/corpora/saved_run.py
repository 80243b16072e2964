"""The clean audio that an evaluation saved, as a corpus."""

from collections.abc import Sequence
from pathlib import Path

from mishear.datamodules.corpus import Corpus, Utterance
from mishear.datamodules.mixing.mixture import StoredMixture
from mishear.run_files.rows import Result


def open_saved_run(folder: Path, rows: Sequence[Result]) -> Corpus:
    """Return the clean audio and the texts of these rows of the run in `folder`."""
    utterances = {}
    for row in rows:
        path = folder / str(row.clean_audio)
        mixture = StoredMixture(path, [folder / source for source in row.source_audio]) if row.source_audio else None
        utterances[row.id] = Utterance(row.id, path, tuple(row.references), mixture=mixture)
    return Corpus.unsplit(str(folder), list(utterances.values()).copy)
