"""`model.safetensors`: weights, with everything needed to rebuild the model in the metadata."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open

from mishear.core.errors import InputError, check_format_version, choose
from mishear.core.files import write_file
from mishear.core.stft import Stft
from mishear.models.convtasnet.spectral import SpectralSize, SpectralTasNet
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.weights import check_weights, checksum

FORMAT_VERSION = 1
Storable = DeepSpeech2 | SpectralTasNet
_BUILDERS: dict[str, Callable[[dict[str, Any]], Storable]] = {
    "deepspeech2": lambda told: DeepSpeech2(Architecture(**told["architecture"]), Stft(**told["features"])),
    "spectral-tasnet": lambda told: SpectralTasNet(SpectralSize(**told["architecture"])),
}


def save_model(model: Storable, path: Path) -> None:
    weights = {name: weight.detach().cpu().clone() for name, weight in model.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "family": "deepspeech2" if isinstance(model, DeepSpeech2) else "spectral-tasnet",
        "architecture": asdict(model.architecture),
        **({"features": asdict(model.stft)} if isinstance(model, DeepSpeech2) else {}),
        "sha256": checksum(weights),
    }
    # One key, because safetensors writes several in a random order and equal models should be equal files.
    write_file(path, safetensors.torch.save(weights, {"mishear": json.dumps(description)}))


def is_model_file(path: Path) -> bool:
    """False only for sound weights that another program wrote."""
    try:
        with safe_open(path, "pt") as file:
            return "mishear" in (file.metadata() or {})
    except SafetensorError:
        return True


def load_model(path: Path) -> Storable:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        weights = safetensors.torch.load_file(path)
        if "mishear" not in metadata:
            raise InputError(f"{path} was not written by mishear: its metadata describes no model")
        description = json.loads(metadata["mishear"])
        check_format_version(path, description["format_version"], FORMAT_VERSION)
        model = choose("model family", description["family"], _BUILDERS)(description)
        check_weights(path, weights, model.state_dict())
        if checksum(weights) != description["sha256"]:
            raise ValueError("its weights do not match their checksum")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is a damaged model file: {error}") from None
    model.load_state_dict(weights)
    return model
