"""deepspeech.pytorch's manifests: pairs of an audio file and a transcript file."""

import json
import os
from functools import partial
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text
from mishear.core.tables import read_table
from mishear.datamodules.corpus import Corpus, Utterance


def open_manifest(manifest: Path) -> Corpus:
    return Corpus.unsplit(str(manifest), partial(_read, manifest))


def _read(manifest: Path) -> list[Utterance]:
    if manifest.suffix.lower() not in _PAIR_READERS:
        raise InputError(f"{manifest} is not a manifest: those end in {' or '.join(_PAIR_READERS)}")
    pairs = _PAIR_READERS[manifest.suffix.lower()](manifest)
    ids = _shortest_ids([audio for audio, _ in pairs])
    return [
        Utterance(name, audio, (" ".join(read_text(transcript).split()),))
        for name, (audio, transcript) in zip(ids, pairs, strict=True)
    ]


def _csv_pairs(manifest: Path) -> list[tuple[Path, Path]]:
    pairs = []
    for line in read_table(manifest):
        cells = list(filter(None, line.cells))
        if len(cells) != 2 or not all(Path(cell).suffix for cell in cells):
            expected, found = "AUDIO_PATH,TRANSCRIPT_PATH with no header", ",".join(line.cells)[:80]
            raise InputError(f"{manifest}, line {line.number}: expected {expected}, found {found!r}")
        audio, transcript = sorted(cells, key=lambda cell: cell.lower().endswith(".txt"))
        pairs.append((manifest.parent / audio, manifest.parent / transcript))
    return pairs


def _json_pairs(manifest: Path) -> list[tuple[Path, Path]]:
    try:
        content = json.loads(read_text(manifest))
        root = manifest.parent / content.get("root_path", "")
        return [(root / sample["wav_path"], root / sample["transcript_path"]) for sample in content["samples"]]
    except json.JSONDecodeError as error:
        raise InputError(f"{manifest} is not valid JSON: {error}") from None
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{manifest} needs 'samples', a list of objects with wav_path and transcript_path") from None


_PAIR_READERS = {".csv": _csv_pairs, ".json": _json_pairs}


def _shortest_ids(paths: list[Path]) -> list[str]:
    """File stems, or paths from the common folder where stems repeat."""
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    root = os.path.commonpath([path.parent.absolute() for path in paths])
    return [path.absolute().relative_to(root).as_posix() for path in paths]
