"""The DataModule that turns any corpus into batches."""

import os
import random
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from mishear.core.audio import audio_seconds, read_audio
from mishear.core.batch import Batch
from mishear.core.errors import InputError, check_number
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE, Waveforms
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
        with ThreadPool() as pool:
            durations = pool.imap(audio_seconds, [utterance.path for utterance in utterances])
            self.seconds = list(tqdm(durations, "checking audio", len(utterances), leave=False, delay=2, disable=None))

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, key: BatchKey) -> Batch:
        chosen = [self.utterances[index] for index in key.indices]
        ids = [utterance.id for utterance in chosen]
        clips = [read_audio(utterance.path) for utterance in chosen]
        if self.augmentation is not None:
            rngs = (random.Random(derive_seed(self.seed, "augment", key.epoch, name)) for name in ids)
            clips = list(map(self.augmentation.apply, clips, rngs))
        audio, lengths = Waveforms.from_clips(clips)
        return Batch(ids, audio, lengths, [utterance.texts for utterance in chosen])

    def check_texts(self, recognizer: Recognizer, target: str | None = None) -> None:
        """Refuse, by name, an utterance whose transcripts (or else `target`) the recogniser could never say."""
        for utterance, seconds in zip(self.utterances, self.seconds, strict=True):
            try:
                for text in utterance.texts if target is None else (target,):
                    recognizer.check_text(text, round(seconds * SAMPLE_RATE))
            except InputError as error:
                raise InputError(f"{utterance.path}: {error}") from None


class SpeechDataModule(LightningDataModule):
    def __init__(
        self,
        corpus: Corpus,
        loader: Loader | None = None,
        augmentation: Augmentation | None = None,
        *,
        test_split: Split = "test",
        limit: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if limit is not None:
            check_number("limit", limit, at_least=1)
        self.corpus = corpus
        self.loader = loader or Loader()
        self.augmentation = augmentation
        self.test_split = test_split
        self.limit = limit
        self.seed = seed
        self._sets: dict[tuple[Split, bool], SpeechSet] = {}

    def speech(self, split: Split, augmented: bool = False) -> SpeechSet:
        if (split, augmented) not in self._sets:
            utterances = _spread(self.corpus.read(split), self.limit)
            self._sets[split, augmented] = SpeechSet(utterances, self.augmentation if augmented else None, self.seed)
        return self._sets[split, augmented]

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._batches(self.speech("train", augmented=True), shuffle_seed=self.seed)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._batches(self.speech("validation"))

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._batches(self.speech(self.test_split))

    def _batches(self, speech: SpeechSet, shuffle_seed: int | None = None) -> DataLoader[Batch]:
        sampler = LengthBatches(speech.seconds, self.loader, shuffle_seed)
        workers = min(self.loader.workers, os.cpu_count() or 1)
        return DataLoader(speech, None, sampler=sampler, num_workers=workers, collate_fn=_as_it_is)


def _as_it_is(batch: Any) -> Batch:
    return batch


def _spread(utterances: list[Utterance], limit: int | None) -> list[Utterance]:
    """Evenly spaced, because the first few of a corpus are all one speaker's."""
    if limit is None or limit >= len(utterances):
        return utterances
    return [utterances[index * len(utterances) // limit] for index in range(limit)]
