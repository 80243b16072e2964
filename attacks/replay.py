"""Audio that an earlier run saved, in the place of an attack. This is how transfer is measured."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.threats import Unbounded
from mishear.attacks.threats.prefix import room_for, with_room
from mishear.core.audio import read_audio
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.run_files.rows import Result


@dataclass(frozen=True)
class Replay:
    """Reads each utterance's attacked audio from the folder of an earlier run, where an attack would compute it."""

    folder: Path
    rows: Mapping[str, Result]  # by id, all of one system and one budget

    @property
    def description(self) -> Description:
        first = next(iter(self.rows.values()))
        description = Description(*(getattr(first, field.name) for field in fields(Description)))
        return replace(description, made_against=first.made_against or first.system)

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
        rows = [self.rows[name] for name in batch.ids]
        clips = [read_audio(self.folder / str(row.audio)) for row in rows]
        # A run that had no eps of 0 kept only clean clips that already have the silence in the prefix's place.
        if len(clips[0]) != batch.lengths[0]:
            batch = with_room(batch, room_for(rows[0].threat, rows[0].eps))
        for row, clip, length in zip(rows, clips, batch.lengths.tolist(), strict=True):
            if len(clip) != length:
                raise InputError(f"{self.folder / str(row.audio)} is not as long as its clean audio")
        delta = Waveforms.from_clips(clips).samples.to(batch.audio.device) - batch.audio
        targets = [tuple(row.targets) for row in rows if row.targets is not None]
        threat = Unbounded(pipeline, batch.waveforms, rows[0].eps)
        faults = [row.gradient_fault for row in rows]
        return AdversarialExample(threat, delta, [row.failure for row in rows], targets or None, None, faults)
