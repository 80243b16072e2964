"""The DataModules, which serve any corpus to a Lightning Trainer in batches of similar length."""

from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.mixing.fresh_mixtures import MixingConfig
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.datamodules.speech import SpeechDataModule

__all__ = [
    "AugmentationConfig",
    "LoaderConfig",
    "MixingConfig",
    "MixtureDataModule",
    "MixtureOptions",
    "SpeechDataModule",
]
