"""The DataModule of Libri2Mix, and of mixtures made from any other corpus."""

from functools import cached_property
from typing import Any

from torch.utils.data import DataLoader

from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.corpus import Corpus, Split, Utterance
from mishear.datamodules.mixing.fresh_mixtures import EpochSteps, FreshMixtures, MixingConfig
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixing.pairing import mix_speakers
from mishear.datamodules.speech import SpeechDataModule, SpeechSet, spread


class MixtureDataModule(SpeechDataModule):
    """Training draws fresh mixtures at each step. Validation and test use fixed ones."""

    def __init__(
        self,
        corpus: Corpus,
        loader: LoaderConfig | None = None,
        *,
        speakers: int = 2,
        options: MixtureOptions | None = None,
        mixing: MixingConfig | None = None,
        **selection: Any,
    ) -> None:
        super().__init__(corpus, loader, **selection)
        self.speakers = speakers
        self.options = options or MixtureOptions()
        self.mixing = mixing or MixingConfig()

    @cached_property
    def training_speech(self) -> SpeechSet:
        """The single speakers that are mixed."""
        return SpeechSet(self._screened(spread(self._single_speakers("train"), self.limit)), None, self.seed)

    @cached_property
    def fresh_mixtures(self) -> FreshMixtures:
        return FreshMixtures(self.training_speech.utterances, self.speakers, self.mixing, self.seed)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loaded(self.fresh_mixtures, EpochSteps(self.mixing.steps_per_epoch, self.shard, self.start))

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
