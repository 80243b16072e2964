"""The DataModule that turns any corpus of single speakers into batches."""

import os
import random
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler
from tqdm import tqdm

from mishear.core.audio import audio_seconds, read_audio
from mishear.core.batch import Batch, Transcripts
from mishear.core.errors import InputError, check_number
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE, Waveforms, pad_streams
from mishear.datamodules.augmentation import Augmentation
from mishear.datamodules.batching import BatchKey, LengthBatches, Loader
from mishear.datamodules.corpus import Corpus, Split, Utterance
from mishear.models.recognizer import Recognizer


class SpeechSet(Dataset[Batch]):
    """Utterances whose files were all found readable, indexed a batch at a time."""

    def __init__(self, utterances: Sequence[Utterance], augmentation: Augmentation | None, seed: int) -> None:
        self.utterances = utterances
        self.augmentation = augmentation
        self.seed = seed
        self.seconds = durations(utterances)

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, key: BatchKey) -> Batch:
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

    def check_texts(self, recognizer: Recognizer, to_say: Callable[[Transcripts], Transcripts] = tuple) -> None:
        """Refuse, by name, an utterance whose texts the recogniser could never say."""
        for utterance, seconds in zip(self.utterances, self.seconds, strict=True):
            try:
                for text in to_say(utterance.texts):
                    recognizer.check_text(text, round(seconds * SAMPLE_RATE))
            except InputError as error:
                raise InputError(f"{utterance.id if utterance.mixture else utterance.path}: {error}") from None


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
        self.seed = seed
        self._sets: dict[tuple[Split, bool], SpeechSet] = {}

    def speech(self, split: Split, augmented: bool = False) -> SpeechSet:
        if (split, augmented) not in self._sets:
            utterances = spread(self._utterances(split), self.limit)
            self._sets[split, augmented] = SpeechSet(utterances, self.augmentation if augmented else None, self.seed)
        return self._sets[split, augmented]

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._batches(self.speech("train", augmented=True), shuffle_seed=self.seed)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._batches(self.speech("validation"))

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._batches(self.speech(self.test_split))

    def shuffled(self, split: Split) -> DataLoader[Batch]:
        return self._batches(self.speech(split), shuffle_seed=self.seed)

    def _utterances(self, split: Split) -> list[Utterance]:
        utterances = self.corpus.read(split)
        if any(utterance.mixture for utterance in utterances):
            raise InputError(f"{self.corpus.name} holds mixtures of speakers, which only evaluate --separator takes")
        return self._short_enough(utterances)

    def _short_enough(self, utterances: list[Utterance]) -> list[Utterance]:
        if self.max_seconds is None:
            return utterances
        seconds = durations(utterances)
        if min(seconds) > self.max_seconds:
            raise InputError(f"the shortest clip of {self.corpus.name} has {min(seconds):.2f} s; raise --max_seconds")
        return [utterance for utterance, length in zip(utterances, seconds, strict=True) if length <= self.max_seconds]

    def _batches(self, speech: SpeechSet, shuffle_seed: int | None = None) -> DataLoader[Batch]:
        return self._loaded(speech, LengthBatches(speech.seconds, self.loader, shuffle_seed))

    def _loaded(self, batches: Dataset[Batch], sampler: Sampler[Any]) -> DataLoader[Batch]:
        workers = min(self.loader.workers, os.cpu_count() or 1)
        to_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return DataLoader(batches, None, sampler=sampler, num_workers=workers, collate_fn=_as_it_is, pin_memory=to_gpu)


def durations(utterances: Sequence[Utterance]) -> list[float]:
    with ThreadPool() as pool:
        seconds = pool.imap(_seconds, utterances)
        return list(tqdm(seconds, "checking audio", len(utterances), leave=False, delay=2, disable=None))


def _seconds(utterance: Utterance) -> float:
    return len(utterance.mixture.render().audio) / SAMPLE_RATE if utterance.mixture else audio_seconds(utterance.path)


def _as_it_is(batch: Any) -> Batch:
    return batch


def spread(utterances: Sequence[Utterance], limit: int | None) -> Sequence[Utterance]:
    """Evenly spaced, because the first few of a corpus are all one speaker's."""
    if limit is None or limit >= len(utterances):
        return utterances
    return [utterances[index * len(utterances) // limit] for index in range(limit)]
