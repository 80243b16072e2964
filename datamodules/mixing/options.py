"""What a set of mixtures needs beside its own files: transcripts and noise."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mishear.core.audio import audio_files
from mishear.core.errors import InputError, check_number
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.manifests.entries import listed_path
from mishear.datamodules.mixing.mixture import Noise

_WHAM_SPLITS = ("tr", "cv", "tt")


@dataclass(frozen=True)
class MixtureOptions:
    """What the fixed mixtures of validation and test are made with.

    Args:
        librispeech: LibriSpeech's folder, which has the transcripts of LibriMix and the sources of its recipes.
        noise: A folder of noise recordings, or WHAM!'s.
        noise_snr: How far the noise lies below the speech, in dB.
        mix_rate: 8000 gives the mixtures the bandwidth of LibriMix's 8 kHz version. Batches stay at 16 kHz.
    """

    librispeech: str | None = None
    noise: str | None = None
    noise_snr: float = 10.0
    mix_rate: int | None = None

    def __post_init__(self) -> None:
        check_number("noise_snr", self.noise_snr, at_least=-60, at_most=100)
        if self.noise is None and self.noise_snr != MixtureOptions.noise_snr:
            raise InputError("--noise_snr needs a folder of --noise")
        if self.mix_rate not in (None, 8000, SAMPLE_RATE):
            raise InputError(f"mix_rate must be 8000 or {SAMPLE_RATE}, not {self.mix_rate}")
        for name, folder in ("librispeech", self.librispeech), ("noise", self.noise):
            if folder is not None and not Path(folder).expanduser().is_dir():
                raise InputError(f"--{name} takes a folder, and {folder} is not one")

    def noise_for(self, mixture: str, wham_file: str | None = None, wham_gain: float | None = None) -> Noise | None:
        """Return the noise that a recipe names from a WHAM! folder, or else a file that follows from the id."""
        if self.noise is None:
            return None
        folder = Path(self.noise).expanduser()
        if wham_file and any((folder / split).is_dir() for split in _WHAM_SPLITS):
            return Noise(listed_path(folder, wham_file), wham_gain, self.noise_snr)
        return Noise(self._noise_files[derive_seed("noise", mixture) % len(self._noise_files)], snr_db=self.noise_snr)

    @cached_property
    def _noise_files(self) -> list[Path]:
        if files := audio_files(Path(str(self.noise)).expanduser()):
            return files
        raise InputError(f"{self.noise} holds no noise: no file there is named like audio, such as .wav or .mp3")
