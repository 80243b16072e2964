"""The DataModules, which serve any corpus to a Lightning Trainer in batches of similar length."""

from mishear.datamodules.augmentation import AugmentationConfig as AugmentationConfig
from mishear.datamodules.batching import LoaderConfig as LoaderConfig
from mishear.datamodules.mixing.fresh_mixtures import MixingConfig as MixingConfig
from mishear.datamodules.mixing.options import MixtureOptions as MixtureOptions
from mishear.datamodules.mixtures import MixtureDataModule as MixtureDataModule
from mishear.datamodules.speech import SpeechDataModule as SpeechDataModule
from mishear.datamodules.unlabelled import UnlabelledDataModule as UnlabelledDataModule
from mishear.datamodules.windows import WindowsConfig as WindowsConfig
