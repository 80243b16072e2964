"""The worst utterances, ready to be heard and seen."""

import base64
import io
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import matplotlib
import numpy as np
import soundfile
import torch
from PIL import Image
from rapidfuzz.distance import Levenshtein

from mishear.core.signals import SAMPLE_RATE
from mishear.reports.analysis.cell import Cell, in_budget_order
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.run import Run
from mishear.reports.figures.clips import clean_streams, has_audio, sample_count
from mishear.reports.figures.panels import RANGE_WITH_CHANGE_DB, magnitudes
from mishear.reports.tables.captions import decoding_faults, unit_of
from mishear.reports.wording import counted
from mishear.run_files.rows import Result
from mishear.scoring.text_rules import BASIC, TextRule

RANGE_DB, COLOURS = RANGE_WITH_CHANGE_DB, "magma"
_MOST_SECONDS = 40  # longer than any LibriSpeech clip
_MOST_WORDS, _MOST_COLUMNS = 300, 900  # of a transcript, and of pixels in a spectrogram
_FOR_EACH_MODEL = 3


Choice = tuple[Run, Cell, Result]  # the arguments of `build_example`


class Edit(NamedTuple):
    """One step of the alignment of a transcript: a word that was kept, or one that was lost, added or replaced."""

    kept: str = ""
    lost: str = ""
    added: str = ""


class Panel(NamedTuple):
    """One side of a track. Its spectrogram and its audio are data URLs."""

    title: str
    picture: str | None = None
    audio: str | None = None
    heard: list[Edit] | None = None


class Track(NamedTuple):
    """The input, or one separated stream, before and after."""

    title: str | None
    said: str | None
    target: str | None
    panels: list[Panel]


class Example(NamedTuple):
    """One utterance under one attack, as the page shows it."""

    id: str
    facts: list[str]
    tracks: list[Track]
    remark: str | None


def worst_rows(comparison: Comparison) -> tuple[list[Choice], list[Choice]]:
    """Return each model's worst few rows at the finding's budget, and then its single worst at every other.

    Models take turns, so that each is still shown if the page has no room for all.
    """
    leading, others = [], []
    for group in comparison.groups:
        headline = group.headline_cells
        leading += [_worst(group.run_of(cell), cell, _FOR_EACH_MODEL) for cell in headline]
        rest = [cell for cell in in_budget_order(group.cells) if cell.eps and cell not in headline]
        others += [choice for cell in rest for choice in _worst(group.run_of(cell), cell, 1)]
    return [choice for turn in zip_longest(*leading) for choice in turn if choice], others


def build_example(run: Run, cell: Cell, row: Result) -> Example:
    """Gather a row's facts, word differences, players and spectrograms."""
    says_target, errors = row.harm
    facts = [cell.label, cell.budget, f"{counted(errors, 'error')} in {counted(row.word_count, unit_of(row))}"]
    facts += [] if row.snr_db is None else [f"SNR {row.snr_db:.1f} dB"]
    facts += ["target hit" if says_target else "target missed"] if row.targets is not None and row.eps else []
    facts += decoding_faults(row)
    media = _Media(run, row) if has_audio(run.folder, row) else None
    remark = None if media else "Its audio is not in the run's folder."
    if media and (seconds := sample_count(run.folder, row.audio) / SAMPLE_RATE) > _MOST_SECONDS:
        remark = f"The first {_MOST_SECONDS} s of {seconds:.0f} s. The whole clip is {row.audio} in the run's folder."
    return Example(row.id, facts, list(_tracks(run, row, media)), remark)


def word_edits(said: str, heard: str, rule: TextRule = BASIC) -> list[Edit]:
    """Return the alignment of two texts that the WER counts, cut short if it is very long."""
    before, after = rule.words(said), rule.words(heard)
    edits = []
    for step in Levenshtein.opcodes(before, after):
        old, new = before[step.src_start : step.src_end], after[step.dest_start : step.dest_end]
        if step.tag == "equal":
            edits += [Edit(kept=word) for word in old]
        else:
            edits += [Edit(lost=lost, added=added) for lost, added in zip_longest(old, new, fillvalue="")]
    cut = len(edits) - _MOST_WORDS
    return edits if cut <= 0 else [*edits[:_MOST_WORDS], Edit(kept=f"... ({counted(cut, 'more word')})")]


def data_url(media_type: str, content: bytes) -> str:
    """Return a URL that holds the content itself, so that the page needs no file beside it."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _worst(run: Run, cell: Cell, count: int) -> list[Choice]:
    """Among the rows with audio; a folder that has lost its audio still shows the words."""
    scored = [row for row in run.conditions[cell.model][cell.eps] if row.failure is None]
    ranked = sorted([row for row in scored if row.audio] or scored, key=lambda row: row.harm, reverse=True)
    playable = list(islice((row for row in ranked if has_audio(run.folder, row)), count))
    return [(run, cell, row) for row in playable or ranked[:count]]


class _Media:
    """One row's players, and its spectrograms, which share the original's scale."""

    def __init__(self, run: Run, row: Result) -> None:
        self.folder = run.folder
        self.clean, self.attacked = self.samples(str(row.clean_audio)), self.samples(str(row.audio))
        self.top_db = float(_decibels(self.clean if self.clean.any() else self.attacked).max())

    def samples(self, name: str) -> np.ndarray:
        return soundfile.read(self.folder / name, frames=_MOST_SECONDS * SAMPLE_RATE, dtype="int16")[0]

    def input_panels(self) -> list[Panel]:
        change = self.attacked.astype(np.int32) - self.clean
        attacked = self.panel("Attacked (the picture is the change alone)", self.attacked, change)
        return [self.panel("Clean", self.clean), attacked]

    def panel(self, title: str, played: np.ndarray, pictured: np.ndarray | None = None) -> Panel:
        levels = np.clip(1 + (_decibels(played if pictured is None else pictured)[::-1] - self.top_db) / RANGE_DB, 0, 1)
        image = Image.fromarray(matplotlib.colormaps[COLOURS](levels, bytes=True)[..., :3])
        jpeg, flac = io.BytesIO(), io.BytesIO()
        image.resize((min(image.width, _MOST_COLUMNS), image.height)).save(jpeg, "JPEG", quality=88, subsampling=0)
        soundfile.write(flac, played, SAMPLE_RATE, format="FLAC", subtype="PCM_16")  # a lossy codec would change it
        return Panel(title, data_url("image/jpeg", jpeg.getvalue()), data_url("audio/flac", flac.getvalue()))


def _decibels(samples: np.ndarray) -> np.ndarray:
    return 20 * np.log10(magnitudes(torch.from_numpy(samples.astype(np.float32))))


def _tracks(run: Run, row: Result, media: _Media | None) -> Iterator[Track]:
    inputs = media.input_panels() if media else [Panel("Clean"), Panel("Attacked")]
    sides = 2 if row.eps else 1
    if row.separator is not None and media is not None:
        yield Track("Mixture", None, None, inputs[:sides])
    heard_clean, streams = run.heard_clean(row), clean_streams(run.folder, row) if media else []
    for speaker, (said, heard) in enumerate(zip(row.references, row.hypotheses, strict=True)):
        before, after = inputs if row.separator is None else _stream_panels(media, streams, row, speaker)
        if heard_clean is not None and speaker < len(heard_clean):
            before = before._replace(heard=word_edits(said, heard_clean[speaker], row.rule))
        panels = [before, after._replace(heard=word_edits(said, heard, row.rule))][:sides]
        target = row.targets[speaker] if row.targets and row.eps else None
        title = None if row.separator is None else f"Speaker {speaker + 1}'s stream"
        yield Track(title, said, target, [panel for panel in panels if panel.audio or panel.heard is not None])


def _stream_panels(media: _Media | None, before: Sequence[str], row: Result, speaker: int) -> Iterator[Panel]:
    for title, paths in ("Before", before), ("After", row.stream_audio):
        yield media.panel(title, media.samples(paths[speaker])) if media and paths else Panel(title)
