"""The worst utterances, ready to be heard and seen."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import matplotlib
import numpy as np
import torch
from PIL import Image
from rapidfuzz.distance import Levenshtein

from mishear.core.signals import SAMPLE_RATE
from mishear.reports.analysis.cell import Cell, in_budget_order
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.run import Run
from mishear.reports.figures.clips import (
    clean_streams,
    data_address,
    flac_address,
    has_audio,
    read_samples,
    sample_count,
)
from mishear.reports.figures.panels import magnitudes_of
from mishear.reports.tables.captions import unit_of
from mishear.reports.wording import counted
from mishear.run_files.rows import Result
from mishear.scoring.text_rules import BASIC, TextRule

RANGE_DB, COLOURS = 90, "magma"
_MOST_SECONDS = 40  # longer than any LibriSpeech clip
_MOST_WORDS, _MOST_COLUMNS = 300, 900
_FOR_EACH_MODEL = 3


class Choice(NamedTuple):
    run: Run
    cell: Cell
    row: Result


class Edit(NamedTuple):
    kept: str = ""
    lost: str = ""
    added: str = ""


class Panel(NamedTuple):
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
    id: str
    facts: list[str]
    tracks: list[Track]
    remark: str | None


def worst_rows(comparison: Comparison) -> tuple[list[Choice], list[Choice]]:
    """Each model's worst few at the finding's budget, and its single worst at every other. Models take turns."""
    leading, others = [], []
    for group in comparison.groups:
        headline = group.headline_cells
        leading += [_worst(group.run_of(cell), cell, _FOR_EACH_MODEL) for cell in headline]
        rest = [cell for cell in in_budget_order(group.cells) if cell.eps and cell not in headline]
        others += [choice for cell in rest for choice in _worst(group.run_of(cell), cell, 1)]
    return [choice for turn in zip_longest(*leading) for choice in turn if choice], others


def build_example(run: Run, cell: Cell, row: Result) -> Example:
    says_target, errors = row.harm
    facts = [cell.model, cell.budget, f"{counted(errors, 'error')} in {counted(row.word_count, unit_of(row))}"]
    facts += [] if row.snr_db is None else [f"{'DI' if row.separator else 'SNR'} {row.snr_db:.1f} dB"]
    facts += ["target hit" if says_target else "target missed"] if row.targets is not None and row.eps else []
    facts += ["loops"] * bool(row.loops) + ["switches language"] * bool(row.language_switches)
    remark, media = None, None
    if not has_audio(run.folder, row):
        remark = "Its audio is not in the run's folder."
    else:
        media = _Media(run, row)
        if (seconds := sample_count(run.folder, row.audio) / SAMPLE_RATE) > _MOST_SECONDS:
            remark = (
                f"The first {_MOST_SECONDS} s of {seconds:.0f} s. The whole clip is {row.audio} in the run's folder."
            )
    return Example(row.id, facts, list(_tracks(run, row, media)), remark)


def word_edits(said: str, heard: str, rule: TextRule = BASIC) -> list[Edit]:
    """The alignment that WER counts."""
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


def _worst(run: Run, cell: Cell, count: int) -> list[Choice]:
    """Among the rows with audio; a folder that has lost its audio still shows the words."""
    scored = [row for row in run.conditions[cell.model][cell.eps] if row.failure is None]
    ranked = sorted([row for row in scored if row.audio] or scored, key=lambda row: row.harm, reverse=True)
    playable = list(islice((row for row in ranked if has_audio(run.folder, row)), count))
    return [Choice(run, cell, row) for row in playable or ranked[:count]]


class _Media:
    """One row's players, and its spectrograms, which share the original's scale."""

    def __init__(self, run: Run, row: Result) -> None:
        self.folder = run.folder
        self.clean, self.attacked = self.samples(str(row.clean_audio)), self.samples(str(row.audio))
        self.top_db = float(_decibels(self.clean if self.clean.any() else self.attacked).max())

    def samples(self, name: str) -> np.ndarray:
        return read_samples(self.folder / name, _MOST_SECONDS * SAMPLE_RATE)

    def panel(self, title: str, played: np.ndarray, pictured: np.ndarray) -> Panel:
        levels = np.clip(1 + (_decibels(pictured)[::-1] - self.top_db) / RANGE_DB, 0, 1)
        image = Image.fromarray(matplotlib.colormaps[COLOURS](levels, bytes=True)[..., :3])
        buffer = io.BytesIO()
        image.resize((min(image.width, _MOST_COLUMNS), image.height)).save(buffer, "JPEG", quality=88, subsampling=0)
        return Panel(title, data_address("image/jpeg", buffer.getvalue()), flac_address(played))


def _decibels(samples: np.ndarray) -> np.ndarray:
    return 20 * np.log10(magnitudes_of(torch.from_numpy(samples.astype(np.float32))))


def _tracks(run: Run, row: Result, media: _Media | None) -> Iterator[Track]:
    inputs = [Panel("Clean"), Panel("Attacked")]
    if media is not None:
        change = media.attacked.astype(np.int32) - media.clean
        inputs = [
            media.panel("Clean", media.clean, media.clean),
            media.panel("Attacked (the picture is the change alone)", media.attacked, change),
        ]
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
        if media is None or not paths:
            yield Panel(title)
        else:
            samples = media.samples(paths[speaker])
            yield media.panel(title, samples, samples)
