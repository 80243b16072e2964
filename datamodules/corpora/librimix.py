"""Libri2Mix and Libri3Mix: a generated folder, or a recipe CSV that is mixed on the fly."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count, dropwhile, takewhile
from pathlib import Path

from mishear.core.audio import is_audio_name
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.core.tables import TableLine, read_listing, read_table
from mishear.datamodules.corpora.librispeech import TranscriptFinder
from mishear.datamodules.corpus import Corpus, Reader, Utterance
from mishear.datamodules.mixing.mixture import Recipe, StoredMixture
from mishear.datamodules.mixing.options import MixtureOptions

_KINDS = ("mix_clean", "mix_both")
_ID = "mixture_id"
_MIN_MODE = "cuts the longer speaker short, so its words cannot be scored; use the `max` mixtures or the recipe CSV"


def is_librimix_table(path: Path) -> bool:
    """Say whether `path` is a recipe, or a generated folder's list of mixtures."""
    is_table = path.suffix.lower() in (".csv", ".tsv") and path.is_file()
    return is_table and "mixture" in read_listing(path).lower() and any(map(_is_header, _lines(path)))


def is_librimix_folder(folder: Path) -> bool:
    """Say whether `folder` holds generated mixtures."""
    return _split_of(folder) is not None or bool(_mode_folders(folder))


def open_librimix_table(table: Path, options: MixtureOptions) -> Corpus:
    """Return the mixtures that a table lists as one set."""
    return Corpus.unsplit(str(table), partial(_read_table, table, options))


def open_librimix_folder(folder: Path, options: MixtureOptions) -> Corpus:
    """Return one split, one kind of mixture in it, or the splits below a folder."""
    if split := _split_of(folder):
        kind = None if split == folder else folder.name
        return Corpus.unsplit(str(folder), partial(_read_folder, split, kind, options))
    mode = _mode_folders(folder, options.mix_rate)[0]

    def reader(*names: str) -> Reader | None:
        found = [mode / name for name in names if (mode / name).is_dir()]
        return partial(_read_folder, found[0], None, options) if found else None

    return Corpus(str(folder), train=reader("train-360", "train-100"), test=reader("test"), validation=reader("dev"))


def _lines(table: Path) -> list[TableLine]:
    return read_table(table, is_audio_name)


def _is_header(line: TableLine) -> bool:
    return _ID in _column_names(line)


def _column_names(line: TableLine) -> list[str]:
    return [cell.lower().replace(" ", "_") for cell in line.cells]


def _split_of(folder: Path) -> Path | None:
    split = folder.parent if folder.name.startswith("mix_") else folder
    return split if any(split.glob("mix_*/*.wav")) and (split / "s1").is_dir() else None


def _mode_folders(folder: Path, rate: int | None = None) -> list[Path]:
    """The folders that hold the splits, `max` mode and the wanted rate first."""
    found = {s1.parents[1] for above in ("", "m??/", "wav*k/m??/") for s1 in folder.glob(f"{above}*/s1")}
    wanted = f"wav{(rate or SAMPLE_RATE) // 1000}k"
    return sorted(found, key=lambda mode: (mode.name == "min", mode.parent.name != wanted, mode))


def _read_folder(split: Path, kind: str | None, options: MixtureOptions, ids: Sequence[str] = ()) -> list[Utterance]:
    if split.resolve().parent.name == "min":
        raise InputError(f"{split} is in `min` mode, which {_MIN_MODE}")
    if options.mix_rate and split.resolve().parents[1].name != f"wav{options.mix_rate // 1000}k":
        raise InputError(f"{split} is not in wav{options.mix_rate // 1000}k; leave out --mix_rate")
    kind = kind or next((kind for kind in _KINDS if (split / kind).is_dir()), None)
    if kind not in _KINDS:
        raise InputError(f"{split / (kind or '')} holds no mixtures of several speakers; give {' or '.join(_KINDS)}")
    transcripts = TranscriptFinder(options.librispeech, near=split)
    # A mixture that was deleted must be named, not left out in silence.
    ids = ids or sorted({path.stem for name in (kind, "s1") for path in (split / name).glob("[!.]*.wav")})
    utterances = []
    for name in ids:
        path, parts = split / kind / f"{name}.wav", name.split("_")
        texts, fault = transcripts.texts(parts, name)
        sources = [split / f"s{number}" / path.name for number in range(1, len(parts) + 1)]
        mixture = StoredMixture(path, sources, options.noise_for(name))
        utterances.append(Utterance(name, path, texts, mixture=mixture, fault=fault))
    first = next((u for u in _some_with_transcripts(utterances) if not u.fault and u.path.is_file()), None)
    if first and transcripts.outlasts(first.id.split("_"), first.path):
        raise InputError(f"{first.path} is shorter than its speech; `min` mode {_MIN_MODE}")
    return utterances


def _some_with_transcripts(utterances: list[Utterance]) -> list[Utterance]:
    """With none, the mistake is the folder that was given, and one line says so."""
    faults = [utterance.fault for utterance in utterances if utterance.fault]
    if faults and len(faults) == len(utterances):
        raise InputError(faults[0].detail)
    return utterances


def _read_table(table: Path, options: MixtureOptions) -> list[Utterance]:
    header, *lines = dropwhile(lambda line: not _is_header(line), _lines(table))
    columns = _column_names(header)
    for line in lines:
        if len(line.cells) != len(columns):
            raise InputError(f"{table}, line {line.number}: {len(line.cells)} cells under {len(columns)} columns")
    rows = [dict(zip(columns, line.cells, strict=True)) for line in lines]
    try:
        if "mixture_path" in columns and rows:  # a generated folder's list, whose absolute paths may be stale
            stale = Path(rows[0]["mixture_path"].replace("\\", "/"))
            split = table.resolve().parents[1] / stale.parent.parent.name
            return _read_folder(split, stale.parent.name, options, [row[_ID] for row in rows])
        transcripts = TranscriptFinder(options.librispeech, near=table)
        return _some_with_transcripts([_from_recipe(row, transcripts, options) for row in rows])
    except KeyError as error:
        raise InputError(f"{table} is not a LibriMix recipe: it lacks the column {error}") from None
    except ValueError as error:
        raise InputError(f"{table}: {error}") from None


def _from_recipe(row: dict[str, str], transcripts: TranscriptFinder, options: MixtureOptions) -> Utterance:
    name = row[_ID]
    numbers = [1, 2, *takewhile(lambda number: f"source_{number}_path" in row, count(3))]
    parts = [Path(row[f"source_{number}_path"].replace("\\", "/")).stem for number in numbers]
    gains = [_gain(row, f"source_{number}_gain") for number in numbers]
    noise = options.noise_for(name, row.get("noise_path"), _gain(row, "noise_gain") if row.get("noise_gain") else None)
    texts, fault = transcripts.texts(parts, name)
    sources = [transcripts.audio_file(part) for part in parts]
    recipe = Recipe(sources, gains, noise, options.mix_rate or SAMPLE_RATE)
    return Utterance(name, sources[0], texts, mixture=recipe, fault=fault)


def _gain(row: dict[str, str], column: str) -> float:
    with suppress(ValueError):
        if 0 < (gain := float(row[column].replace(",", "."))) < math.inf:  # a spreadsheet may save decimal commas
            return gain
    raise ValueError(f"{column} of {row[_ID]} must be a positive number, not {row[column]!r}")
