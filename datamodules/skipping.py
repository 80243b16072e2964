"""Going on without audio that vanishes or goes bad while a job runs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset

from mishear.core.batch import Batch
from mishear.core.decoding import AudioInputError
from mishear.core.errors import InputError
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.corpus import Utterance, audio_fault
from mishear.run_files.facts import LeftOut

_MOST_REDRAWS = 100  # of a batch of fresh mixtures


class Thinned(NamedTuple):
    """A batch, and the utterances that it had to do without. Only so can a loader's worker tell of them."""

    batch: Batch
    lost: list[LeftOut]


class Skipping(Dataset[Thinned]):
    """The batches of `batches`, without the `utterances` that can no longer be read.

    A training step needs a clip in every process, so with `never_empty` the next good utterance stands in.
    """

    def __init__(self, batches: Dataset[Batch], utterances: Sequence[Utterance], never_empty: bool) -> None:
        self.batches, self.utterances, self.never_empty = batches, utterances, never_empty

    def __getitem__(self, key: Any) -> Thinned:
        lost: list[LeftOut] = []
        for attempt in count():
            try:
                return Thinned(self.batches[key], lost)
            except AudioInputError as error:
                is_drawn = not isinstance(key, BatchKey)
                suspects = range(len(self.utterances)) if is_drawn else key.indices
                guilty = [index for index in suspects if error.audio in self.utterances[index].files]
                if not guilty or attempt >= (_MOST_REDRAWS if is_drawn else len(self.utterances)):
                    raise InputError(f"too little of the audio can still be read: {error}") from None
                for utterance in (self.utterances[index] for index in guilty):
                    lost.append(LeftOut(utterance.id, *utterance.fault or audio_fault(utterance.files, str(error))))
                key = (*key, attempt) if is_drawn else self._without(key, guilty)
        raise AssertionError

    def _without(self, key: BatchKey, guilty: Sequence[int]) -> BatchKey:
        indices = [index for index in key.indices if index not in guilty]
        if self.never_empty and not indices:
            indices = [(guilty[-1] + 1) % len(self.utterances)]
        return key._replace(indices=indices)


class SkippingLoader(DataLoader[Any]):
    """Yields the batches of a `Skipping` set, and hands what they lost to `on_lost`."""

    on_lost: Callable[[list[LeftOut]], None]

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return map(self._unwrapped, super().__iter__())

    def _unwrapped(self, thinned: Thinned) -> Batch:
        self.on_lost(thinned.lost)
        return thinned.batch
