"""The DataModule that turns any corpus of single speakers into batches."""

import os
import random
import signal
import sys
import threading
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from mishear.core.audio import read_audio
from mishear.core.batch import Batch
from mishear.core.errors import InputError, check_number
from mishear.core.seeding import derive_seed
from mishear.core.signals import Waveforms, pad_streams
from mishear.datamodules.augmentation import Augmentation
from mishear.datamodules.batching import ALONE, START, BatchKey, Loader, ShuffledBatches, scoring_batches
from mishear.datamodules.corpus import Corpus, Split, Utterance
from mishear.datamodules.screening import Screened, Speller, screen
from mishear.scoring.run_facts import LeftOut


class SpeechSet(Dataset[Batch]):
    """Indexed a batch at a time."""

    def __init__(self, screened: Screened, augmentation: Augmentation | None = None, seed: int = 0) -> None:
        self.utterances, self.seconds = screened.utterances, screened.seconds
        self.augmentation = augmentation
        self.seed = seed

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, key: BatchKey) -> Batch:
        if not key.indices:
            return Batch([], torch.empty(0, 0), torch.empty(0, dtype=torch.long), [])
        chosen = [self.utterances[index] for index in key.indices]
        ids, texts = [utterance.id for utterance in chosen], [utterance.texts for utterance in chosen]
        if mixed := [utterance.mixture.render() for utterance in chosen if utterance.mixture]:
            sources = pad_streams([mixture.sources for mixture in mixed])
            return Batch(ids, *Waveforms.from_clips([mixture.audio for mixture in mixed]), texts, sources)
        clips = [read_audio(utterance.path) for utterance in chosen]
        if self.augmentation is not None:
            rngs = (random.Random(derive_seed(self.seed, "augment", key.epoch, name)) for name in ids)
            clips = list(map(self.augmentation.apply, clips, rngs))
        return Batch(ids, *Waveforms.from_clips(clips), texts)

    @property
    def fingerprint(self) -> str:
        digest = derive_seed([(u.id, u.texts) for u in self.utterances], [round(s, 3) for s in self.seconds])
        return f"{len(self)} utterances (#{digest % 16**8:08x})"


class SpeechDataModule(LightningDataModule):
    def __init__(
        self,
        corpus: Corpus,
        loader: Loader | None = None,
        augmentation: Augmentation | None = None,
        *,
        test_split: Split = "test",
        limit: int | None = None,
        max_seconds: float | None = None,
        spellers: Sequence[Speller] = (),
        skip_bad: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if limit is not None:
            check_number("limit", limit, at_least=1)
        if max_seconds is not None:
            check_number("max_seconds", max_seconds, above=0)
        self.corpus = corpus
        self.loader = loader or Loader()
        self.augmentation = augmentation
        self.test_split = test_split
        self.limit = limit
        self.max_seconds = max_seconds
        self.spellers = spellers
        self.skip_bad = skip_bad
        self.seed = seed
        self.shard, self.start = ALONE, START
        self.finished_ids: Collection[str] = ()  # of the test split, in a run that resumes
        self.left_out: list[LeftOut] = []  # of the splits that were read so far
        self._screened_splits: dict[Split, Screened] = {}

    def speech(self, split: Split, augmented: bool = False) -> SpeechSet:
        if split not in self._screened_splits:
            self._screened_splits[split] = self._screened(spread(self._utterances(split), self.limit), self.spellers)
        return SpeechSet(self._screened_splits[split], self.augmentation if augmented else None, self.seed)

    @cached_property
    def training_speech(self) -> SpeechSet:
        return self.speech("train", augmented=True)

    def for_training(self) -> tuple[SpeechSet, SpeechSet]:
        """The training and the validation set. The faults of one do not hide those of the other."""
        sets, faults = [], []
        for read in lambda: self.training_speech, lambda: self.speech("validation"):
            try:
                sets.append(read())
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError("; and for validation, ".join(dict.fromkeys(faults)))
        return sets[0], sets[1]

    def train_dataloader(self) -> DataLoader[Batch]:
        speech = self.training_speech
        return self._loaded(speech, ShuffledBatches(speech.seconds, self.loader, self.seed, self.shard, self.start))

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._scored(self.speech("validation"))

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._scored(self.speech(self.test_split), self.finished_ids)

    def shuffled(self, split: Split) -> DataLoader[Batch]:
        speech = self.speech(split)
        return DataLoader(
            speech, None, sampler=ShuffledBatches(speech.seconds, self.loader, self.seed), collate_fn=_as_it_is
        )

    def _utterances(self, split: Split) -> list[Utterance]:
        return self._short_enough(self._single_speakers(split))

    def _single_speakers(self, split: Split) -> list[Utterance]:
        utterances = self.corpus.read(split)
        if any(utterance.mixture for utterance in utterances):
            raise InputError(f"{self.corpus.name} holds mixtures of speakers, which only evaluate --separator takes")
        return utterances

    def _short_enough(self, utterances: list[Utterance]) -> list[Utterance]:
        return utterances if self.max_seconds is None else self._screened(utterances, (), self.max_seconds).utterances

    def _screened(
        self, utterances: Sequence[Utterance], spellers: Sequence[Speller] = (), max_seconds: float | None = None
    ) -> Screened:
        screened = screen(utterances, spellers, self.skip_bad, max_seconds)
        self.left_out += screened.left_out
        return screened

    def _scored(self, speech: SpeechSet, finished: Collection[str] = ()) -> DataLoader[Batch]:
        keys = scoring_batches(speech.seconds, self.loader, self.shard)
        keys = [key for key in keys if not all(speech.utterances[index].id in finished for index in key.indices)]
        # Lightning would skip the hooks of a process without a batch, and the others would wait for it.
        return self._loaded(speech, keys or [BatchKey([], 0)])

    def _loaded(self, batches: Dataset[Batch], keys: Iterable[Any]) -> DataLoader[Batch]:
        return DataLoader(
            batches,
            None,
            sampler=keys,
            num_workers=min(self.loader.workers, os.cpu_count() or 1),
            collate_fn=_as_it_is,
            worker_init_fn=_outlast_sigterm,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
        )


def _outlast_sigterm(_: int) -> None:
    """A scheduler signals every process of a job, and a worker that died would end it before it has saved."""

    def end_when_the_parent_says() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=end_when_the_parent_says, daemon=True).start()


def _as_it_is(batch: Any) -> Batch:
    return batch


def spread(utterances: Sequence[Utterance], limit: int | None) -> Sequence[Utterance]:
    """Evenly spaced, because the first few of a corpus are all one speaker's."""
    if limit is None or limit >= len(utterances):
        return utterances
    return [utterances[index * len(utterances) // limit] for index in range(limit)]
