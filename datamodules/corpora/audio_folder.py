"""A folder of recordings, each with a .txt file beside it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mishear.core.audio import is_audio_name
from mishear.datamodules.corpus import MISSING, Corpus, Fault, ReadOnce, Utterance, no_transcript
from mishear.datamodules.manifests.entries import Entry, to_utterances
from mishear.run_files.names import FACTS_FILE, RESULTS_FILE

_ABOUT_THE_CORPUS = re.compile(r"readme|licen[cs]e|copying", re.IGNORECASE)
_OUR_OWN_FILES = {FACTS_FILE, RESULTS_FILE, "tables.tex"}  # of a run or a comparison that was written into the corpus


def is_audio_folder(folder: Path) -> bool:
    """Say whether any audio file in or below `folder` has a text beside it."""
    return folder.is_dir() and any(isinstance(entry.transcript, Path) for entry in _entries(folder, set()))


def open_audio_folder(folder: Path) -> Corpus:
    """Return all the audio in and below `folder` as one set."""
    return Corpus.unsplit(str(folder), ReadOnce(_read, folder))


def open_recordings(path: Path) -> Corpus:
    """Return one recording, or all in and below a folder, without texts. Each subfolder counts as a speaker."""
    return Corpus.unsplit(str(path), ReadOnce(_read_recordings, path))


def _read_recordings(path: Path) -> list[Utterance]:
    if path.is_file():
        return to_utterances([Entry(path, "")])
    files = [Path(str(entry.audio)) for entry in _entries(path, set()) if not entry.id_suffix]
    return to_utterances([Entry(file, "", next(iter(file.parent.relative_to(path).parts), None)) for file in files])


def _read(folder: Path) -> list[Utterance]:
    return to_utterances(list(_entries(folder, set())))


def _entries(folder: Path, visited: set[Path]) -> Iterator[Entry]:
    if folder.resolve() in visited:  # links can form a loop
        return
    visited.add(folder.resolve())
    with os.scandir(folder) as listing:
        is_folder = {item.name: item.is_dir() for item in listing if not item.name.startswith(".")}
    if len(visited) > 1 and is_folder.keys() & _OUR_OWN_FILES:
        return
    names = sorted(is_folder)
    yield from _paired(folder, [name for name in names if not is_folder[name]])
    for name in filter(is_folder.get, names):
        yield from _entries(folder / name, visited)


def _paired(folder: Path, names: list[str]) -> Iterator[Entry]:
    texts = {name for name in names if name.lower().endswith(".txt")}
    in_any_case = {name.lower(): name for name in sorted(texts)}
    used = set()
    # A file without a suffix is audio if it has a text of its own.
    audio_names = [name for name in names if is_audio_name(name) or ("." not in name and f"{name}.txt" in texts)]
    for audio in (folder / name for name in audio_names if not _ABOUT_THE_CORPUS.fullmatch(name)):
        wanted = f"{audio.stem}.txt"
        found = wanted if wanted in texts else in_any_case.get(wanted.lower())
        if found := found or in_any_case.get(f"{audio.name.lower()}.txt"):
            used.add(found)
            yield Entry(audio, folder / found)
        else:
            yield Entry(audio, no_transcript(f"{audio} has no {wanted} beside it"))
    for name in sorted(texts - used):
        if not _ABOUT_THE_CORPUS.match(name):
            fault = Fault(MISSING, f"{folder / name} has no audio file beside it")
            yield Entry(folder / name, fault, id_suffix=".txt")
