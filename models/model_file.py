"""`model.safetensors`: weights, with everything needed to rebuild the model in the metadata."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open

from mishear.core.errors import MALFORMED, InputError, as_input_error, check_format_version, choose
from mishear.core.files import write_file
from mishear.core.signatures import Signatures
from mishear.core.stft import Stft
from mishear.models import provenance
from mishear.models.convtasnet.dual_path import DualPathSeparator, DualPathSize
from mishear.models.convtasnet.spectral import SpectralSize, SpectralTasNet
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.weights import checksum, load_weights

FORMAT_VERSION = 2  # version 1 lacks `training_audio`
Storable = DeepSpeech2 | SpectralTasNet | DualPathSeparator
FAMILIES: dict[type, str] = {
    DeepSpeech2: "deepspeech2",
    SpectralTasNet: "spectral-tasnet",
    DualPathSeparator: "dual-path",
}
_BUILDERS: dict[str, Callable[[Mapping[str, Any]], Storable]] = {
    "deepspeech2": lambda description: DeepSpeech2(
        Architecture(**description["architecture"]), Stft(**description["features"])
    ),
    "spectral-tasnet": lambda description: SpectralTasNet(SpectralSize(**description["architecture"])),
    "dual-path": lambda description: DualPathSeparator(DualPathSize(**description["architecture"])),
}


def describe(model: Storable) -> dict[str, Any]:
    """Return the plain values from which `build` makes a model of this shape."""
    family = next(name for kind, name in FAMILIES.items() if isinstance(model, kind))
    features = {"features": asdict(model.stft)} if isinstance(model, DeepSpeech2) else {}
    return {"family": family, "architecture": asdict(model.architecture), **features}


def build(description: Mapping[str, Any]) -> Storable:
    """Return a new model of the described shape."""
    return choose("model family", description["family"], _BUILDERS)(description)


def save_model(model: Storable, path: Path, training_audio: Signatures | None = None) -> None:
    """Write the model as one file, with the recordings that it trained on if they are known."""
    weights = {name: weight.detach().cpu().clone() for name, weight in model.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        **describe(model),
        "sha256": checksum(weights),
        "training_audio": None if training_audio is None else provenance.as_record(training_audio),
    }
    # One key, because safetensors writes several in a random order and equal models should be equal files.
    write_file(path, safetensors.torch.save(weights, {"mishear": json.dumps(description)}))


def is_model_file(path: Path) -> bool:
    """Say whether a safetensors file is mishear's. A damaged one counts, so that loading it names the damage."""
    try:
        with safe_open(path, "pt") as file:
            return "mishear" in (file.metadata() or {})
    except SafetensorError:
        return True


def load_model(path: Path) -> Storable:
    """Rebuild the model that `save_model` wrote, in this or an earlier release."""
    with _naming_damage(path):
        description, weights = _description(path), safetensors.torch.load_file(path)
        model = build(description)
        load_weights(path, weights, model)
        if checksum(weights) != description["sha256"]:
            raise ValueError("its weights do not match their checksum")
    provenance.attach(model, provenance.of_model_file(path.absolute(), description))
    return model


def read_provenance(path: Path) -> provenance.Provenance:
    """Return what a model file records of its training, without loading its weights."""
    with _naming_damage(path):
        return provenance.of_model_file(path, _description(path))


def _description(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if "mishear" not in metadata:
        raise InputError(f"{path} was not written by mishear: its metadata describes no model")
    description = json.loads(metadata["mishear"])
    check_format_version(path, description["format_version"], FORMAT_VERSION)
    return description


def _naming_damage(path: Path) -> AbstractContextManager[None]:
    return as_input_error(lambda error: f"{path} is a damaged model file: {error}", SafetensorError, *MALFORMED)
