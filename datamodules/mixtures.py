"""The DataModule of Libri2Mix, and of mixtures made from any other corpus."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from torch.utils.data import DataLoader

from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.catalog import Data, open_corpus
from mishear.datamodules.corpora.in_memory import is_pair
from mishear.datamodules.corpus import Corpus, Reader, Split, Utterance, no_transcript
from mishear.datamodules.mixing.fresh_mixtures import EpochSteps, FreshMixtures, MixingConfig
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixing.pairing import mix_speakers
from mishear.datamodules.speech import SpeechDataModule, SpeechSet, spread


class MixtureDataModule(SpeechDataModule):
    """Serves mixtures of speakers. Training draws fresh ones at each step, and validation and test use fixed ones.

    A batch is as `SpeechDataModule`'s, and also has `sources`, the speakers apart, of shape (batch, speakers, time).
    Its `texts` hold one text for each speaker, and none in training, where a mixture is made of excerpts.

    Args:
        data: LibriMix, or single speakers in any form that `SpeechDataModule` takes. A list of several corpora pools
            their training splits.
        loader: How the fixed mixtures are batched, and the number of workers.
        speakers: The number of speakers in a mixture.
        options: Transcripts and noise for the fixed mixtures.
        mixing: How training mixtures are made.
        batch_size: The most mixtures in a batch on each device. It overrides those of `loader` and `mixing`.
        needs_texts: Whether an utterance without a transcript is a fault. A separator trains without them.
        selection: The other keywords of `SpeechDataModule`, such as `validation`, `limit` and `seed`.
    """

    def __init__(
        self,
        data: Data,
        loader: LoaderConfig | None = None,
        *,
        speakers: int = 2,
        options: MixtureOptions | None = None,
        mixing: MixingConfig | None = None,
        batch_size: int | None = None,
        needs_texts: bool = True,
        **selection: Any,
    ) -> None:
        super().__init__(data, loader, batch_size=batch_size, **selection)
        self.speakers = speakers
        self.needs_texts = needs_texts
        self.options = options or MixtureOptions()
        self.mixing = mixing or MixingConfig()
        if batch_size is not None:
            self.mixing = replace(self.mixing, batch_size=batch_size)

    @cached_property
    def training_speech(self) -> SpeechSet:
        """The single speakers that are mixed."""
        return SpeechSet(self._screened(spread(self._single_speakers("train"), self.limit)), None, self.seed)

    @cached_property
    def fresh_mixtures(self) -> FreshMixtures:
        """The training batches."""
        return FreshMixtures(self.training_speech.utterances, self.speakers, self.mixing, self.seed)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loaded(self.fresh_mixtures, EpochSteps(self.mixing.steps_per_epoch, self.shard, self.start))

    def _open(self, data: Data) -> Corpus:
        corpus = self._pooled(data)
        if self.needs_texts:
            return corpus
        readers = corpus.train, corpus.test, corpus.validation
        excused = {read: partial(_with_texts_excused, read) for read in readers if read}  # one set stays one set
        train, test, validation = (read and excused[read] for read in readers)
        return replace(corpus, train=train, test=test, validation=validation)

    def _pooled(self, data: Data) -> Corpus:
        if isinstance(data, Corpus):
            return self._as_run_began(data)
        several = data if isinstance(data, list | tuple) and data and not any(map(is_pair, data)) else [data]
        corpora = [self._as_run_began(open_corpus(own, self.options)) for own in several]
        return Corpus.pooled(corpora, fewest_held_out=self.speakers)

    def _utterances(self, split: Split) -> list[Utterance]:
        utterances = self.corpus.read(split)
        if not utterances[0].mixture:
            return mix_speakers(self._short_enough(utterances), self.speakers, self.options)
        for utterance in utterances:
            if len(utterance.texts) != self.speakers:
                raise InputError(
                    f"the mixture {utterance.id} has {len(utterance.texts)} speaker(s) and the separator has "
                    f"{self.speakers} outputs; give a separator and data that agree"
                )
        return self._short_enough(utterances)


def _with_texts_excused(read: Reader) -> list[Utterance]:
    excused = no_transcript("").reason
    return [own._replace(fault=None) if own.fault and own.fault.reason == excused else own for own in read()]
