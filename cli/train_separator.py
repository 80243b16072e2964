"""`mishear train --config separator`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import jsonargparse
from jsonargparse import Namespace

from mishear.cli.parsing import RECIPES, add_data_options
from mishear.cli.training_job import Job, check_network_unchanged, with_validation
from mishear.core.errors import InputError
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.mixing.fresh_mixtures import MixingConfig
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.lightning_modules.separator_training import SeparatorTraining
from mishear.lightning_modules.training_settings import OptimizerConfig
from mishear.models.catalog import load_separator
from mishear.models.convtasnet.spectral import SpectralSize, SpectralTasNet
from mishear.models.model_file import save_model

RECIPE: Path = RECIPES["separator"]
LISTS = ("data",)


def add_options(parser: jsonargparse.ArgumentParser) -> None:
    add_data_options(parser, several=True)
    parser.add_argument("--separator", type=str | None, help="The model to start from; a new one if unset.")
    parser.add_class_arguments(OptimizerConfig, "optimizer", skip={"dropout"})
    parser.add_class_arguments(SpectralSize, "network")
    parser.add_class_arguments(MixingConfig, "mixing")
    parser.add_class_arguments(LoaderConfig, "loader", skip={"batch_size", "batch_seconds"})


def prepare(options: Namespace, argv: Sequence[str]) -> Job:
    check_network_unchanged("separator", options, argv)
    model = SpectralTasNet(SpectralSize(**options.network)) if options.separator is None else _trainable(options)
    module = SeparatorTraining(model, OptimizerConfig(**options.optimizer))
    corpus = with_validation(
        Corpus.pooled([open_corpus(data) for data in options.data], fewest_held_out=model.streams), options.validation
    )
    data = MixtureDataModule(
        corpus,
        LoaderConfig(**options.loader),
        speakers=model.streams,
        mixing=MixingConfig(**options.mixing),
        limit=options.limit,
        skip_bad=options.skip_bad,
        seed=options.seed,
    )
    return Job(partial(save_model, model), module, data)


def _trainable(options: Namespace) -> SpectralTasNet:
    model = load_separator(options.separator)
    if not isinstance(model, SpectralTasNet):
        raise InputError(
            f"{options.separator} is an Asteroid model; training starts from convtasnet-small or from scratch"
        )
    options.network = Namespace(**asdict(model.architecture))
    return model
