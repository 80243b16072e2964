"""A set of utterances, read a batch at a time."""

import random
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from mishear.core.batch import Batch
from mishear.core.decoding import AudioInputError
from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE, Waveforms, pad_streams
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.corpus import MISSING, Fault, Utterance
from mishear.datamodules.identity import identify
from mishear.datamodules.mixing.mixture import Mixed
from mishear.datamodules.screening import Screened
from mishear.run_files.roster import Roster

_RESAMPLING_SLACK = 0.01  # seconds


class SpeechSet(Dataset[Batch]):
    """Utterances that passed their checks, indexed a batch at a time."""

    def __init__(self, screened: Screened, augmentation: AugmentationConfig | None = None, seed: int = 0) -> None:
        self.utterances, self.seconds = screened.utterances, screened.seconds
        self.augmentation = augmentation
        self.seed = seed

    @classmethod
    def of_roster(cls, utterances: list[Utterance], roster: Roster) -> "SpeechSet":
        """Return the set of utterances whose roster is already known."""
        speech = cls(Screened(utterances, [member.seconds for member in roster], []))
        speech.roster = roster
        return speech

    @classmethod
    def restored(cls, listed: Sequence[Utterance], earlier: Roster) -> "SpeechSet":
        """Return the `listed` utterances that a run began with, and with a fault those that have gone bad.

        Those keep their places and lengths, so that every other batch is the one that it would have been.
        """
        by_id, roster = {utterance.id: utterance for utterance in listed}, list(earlier)
        utterances = [
            by_id.get(name) or Utterance(name, Path(name), (), fault=Fault(MISSING, f"{name} is no longer in the data"))
            for name, *_ in earlier
        ]
        for place, (utterance, member) in enumerate(zip(utterances, identify(utterances), strict=True)):
            if isinstance(member, Fault):
                utterances[place] = utterance._replace(fault=utterance.fault or member)
            elif not utterance.fault:
                roster[place] = member._replace(seconds=earlier[place].seconds)
        return cls.of_roster(utterances, roster)

    @property
    def texts(self) -> list[str]:
        """Every speaker's text in every utterance."""
        return [text for utterance in self.utterances for text in utterance.texts]

    @property
    def has_faults(self) -> bool:
        """Whether an utterance has gone bad since the run began."""
        return any(utterance.fault for utterance in self.utterances)

    def without_augmentation(self) -> "SpeechSet":
        """Return the same utterances as they were recorded."""
        return SpeechSet(Screened(self.utterances, self.seconds, []))

    def clip(self, index: int) -> Tensor:
        """Return one utterance's audio, without augmentation."""
        return self._read(index).audio

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, key: BatchKey | int) -> Batch:
        key = BatchKey([key], 0) if isinstance(key, int) else key  # Lightning's overfit_batches counts utterances
        if not key.indices:
            return Batch([], torch.empty(0, 0), torch.empty(0, dtype=torch.long), [])
        chosen = [self.utterances[index] for index in key.indices]
        ids, texts = [utterance.id for utterance in chosen], [utterance.texts for utterance in chosen]
        loaded = [self._read(index) for index in key.indices]
        clips = [own.audio for own in loaded]
        if chosen[0].mixture:
            return Batch(ids, *Waveforms.from_clips(clips), texts, pad_streams([own.sources for own in loaded]))
        if self.augmentation is not None:
            rngs = (random.Random(derive_seed(self.seed, "augment", key.epoch, name)) for name in ids)
            clips = list(map(self.augmentation.apply, clips, rngs))
        return Batch(ids, *Waveforms.from_clips(clips), texts)

    @cached_property
    def roster(self) -> Roster:
        """The utterances by their content."""
        members = []
        for member, seconds in zip(identify(self.utterances), self.seconds, strict=True):
            if isinstance(member, Fault):
                raise InputError(member.detail)
            members.append(member._replace(seconds=seconds))
        return members

    def _read(self, index: int) -> Mixed:
        utterance = self.utterances[index]
        if utterance.fault:
            raise AudioInputError(utterance.fault.detail, utterance.files[0])
        own = utterance.read()
        if abs(len(own.audio) / SAMPLE_RATE - self.seconds[index]) > _RESAMPLING_SLACK:
            raise AudioInputError(f"{utterance.label} has changed its length since the job started", utterance.files[0])
        return own
