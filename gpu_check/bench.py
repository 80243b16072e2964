"""What the checks work with: a device, models, speech and a scratch folder."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch

from mishear.core.batch import Batch
from mishear.datamodules import MixtureDataModule, SpeechDataModule
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.catalog import open_corpus
from mishear.gpu_check import random_models
from mishear.jobs.launching.trainer import TrainerConfig
from mishear.models import Pipeline, Recognizer, load, load_separator
from mishear.models.convtasnet.network import ConvTasNet, Dimensions
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2

DATA, RECOGNIZER, SEPARATOR = "sample", "ds2-sample", "convtasnet-small"
RANDOM_RECOGNIZERS = ("deepspeech2", *random_models.BUILDERS)
RANDOM_CHAIN = "convtasnet"
_TINY_DEEPSPEECH2 = Architecture(conv_channels=2, rnn_layers=2, hidden_size=16)
_TINY_CONVTASNET = Dimensions(2, n_filters=16, bn_chan=8, hid_chan=8, skip_chan=8, n_blocks=2, n_repeats=1)


class CheckFailed(Exception):
    """The work ran, and its result is wrong."""


def require(holds: object, finding: str) -> str:
    """Return the finding, or fail the check with it."""
    if not holds:
        raise CheckFailed(finding)
    return finding


@dataclass(frozen=True)
class Bench:
    """One device in one precision. Its copies in other precisions share the scratch folder and the CPU's results."""

    trainer: TrainerConfig
    is_tiny: bool
    scratch: Path
    main: Callable[[Sequence[str]], int]  # runs a command, and returns its exit status
    _known: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def device(self) -> torch.device:
        return self.trainer.device()

    @property
    def trainer_options(self) -> Any:
        """What a job takes as its `trainer`."""
        return asdict(self.trainer)

    def in_precision(self, precision: str | None) -> "Bench":
        return replace(self, trainer=replace(self.trainer, precision=precision))

    def on_cpu[T](self, name: str, work: Callable[["Bench"], T]) -> T:
        """Return what `work` gives on the CPU in float32. It runs once for each name."""
        if name not in self._known:
            self._known[name] = work(replace(self, trainer=TrainerConfig("cpu", precision="32-true")))
        return self._known[name]

    def autocast(self) -> AbstractContextManager[None]:
        """Compute as a job does."""
        return self.trainer.with_precision().build().precision_plugin.forward_context()

    def sized[T](self, full: T, tiny: T) -> T:
        return tiny if self.is_tiny else full

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def folder_of(self, name: str) -> Path:
        """Return the folder of a random Hugging Face model, which is written on first use."""
        if not (folder := self.scratch / name).exists():
            torch.manual_seed(0)
            texts, draft = [utterance.texts[0] for utterance in open_corpus(DATA).read("train")], self.new_folder()
            for part in random_models.BUILDERS[name](draft, texts, self.is_tiny):
                part.save_pretrained(draft)
            draft.rename(folder)
        return folder

    def recognizer(self, name: str) -> Recognizer:
        """Return a new copy of a random or a shipped recogniser, on the CPU."""
        if name != "deepspeech2":
            return load(self.folder_of(name) if name in random_models.BUILDERS else name)
        if name not in self._known:  # initialising takes longer than copying
            torch.manual_seed(0)
            self._known[name] = DeepSpeech2(self.sized(Architecture(), _TINY_DEEPSPEECH2)).eval()
        return copy.deepcopy(self._known[name])

    def pipeline(self, name: str) -> Pipeline:
        """Return a recogniser, or a separator before the shipped recogniser, on the CPU."""
        if name == SEPARATOR:
            return Pipeline(load(RECOGNIZER), load_separator(name))
        if name == RANDOM_CHAIN:
            torch.manual_seed(0)
            return Pipeline(load(RECOGNIZER), ConvTasNet(self.sized(Dimensions(2), _TINY_CONVTASNET)).eval())
        return Pipeline(self.recognizer(name))

    def batch_for(self, pipeline: Pipeline) -> Batch:
        """Return two clips or mixtures of different lengths, on the device."""
        data = (MixtureDataModule if pipeline.separator else SpeechDataModule)(DATA, limit=2)
        return data.speech("validation")[BatchKey([0, 1], 0)].to(self.device)
