"""What `mishear train` needs from each kind of training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jsonargparse import Namespace

from mishear.core.errors import InputError
from mishear.core.signatures import Signatures
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.training_module import TrainingModule


class Job(NamedTuple):
    save_model: Callable[[Path, Signatures], None]  # with the audio that it has trained on
    module: TrainingModule
    data: SpeechDataModule


def check_network_unchanged(start: str, options: Namespace, argv: Sequence[str]) -> None:
    if options[start] is not None and (flags := [flag for flag in argv if flag.startswith("--network.")]):
        raise InputError(f"{flags[0]} cannot change {options[start]}; leave out --{start} to train a new model")


def with_validation(corpus: Corpus, validation: str | None) -> Corpus:
    return corpus if validation is None else replace(corpus, validation=open_corpus(validation).read_as_validation)
