"""`model.safetensors`: weights, with everything needed to rebuild the model in the metadata."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from mishear.core.errors import MALFORMED, InputError, as_input_error, check_format_version, choose
from mishear.core.files import write_file
from mishear.core.signatures import Signatures
from mishear.core.stft import Stft
from mishear.models import difference, provenance
from mishear.models.convtasnet.dual_path import DualPathSeparator, DualPathSize
from mishear.models.convtasnet.spectral import SpectralSize, SpectralTasNet
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.weights import checksum, load_weights

FORMAT_VERSION = 2  # version 1 lacks `training_audio`
_OWN_CLASS = "own-class"  # the family of weights that only their user's code can rebuild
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


def save_model(model: nn.Module, path: Path, training_audio: Signatures | None = None) -> None:
    """Write the model as one file, with the recordings that it trained on if they are known."""
    weights = {name: weight.detach().cpu().contiguous().clone() for name, weight in model.state_dict().items()}
    shape = describe(model) if isinstance(model, Storable) else {"family": _OWN_CLASS, "class": type(model).__name__}
    _write(path, weights, shape, training_audio)


def save_difference(model: Pretrained, original: str, path: Path, training_audio: Signatures | None = None) -> None:
    """Write a Hugging Face model as its difference from `original`, the Hub id or folder that it was trained from."""
    base = _pretrained(original)
    shape = {"family": difference.FAMILY, "original": base.source, "original_sha256": checksum(base.model.state_dict())}
    _write(path, difference.difference(model.merged_model(), base.model), shape, training_audio)


def _write(path: Path, weights: dict[str, Tensor], shape: Mapping[str, Any], training_audio: Signatures | None) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        **shape,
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


def is_difference(path: Path) -> bool:
    """Say whether a path is a file that `save_difference` wrote."""
    if path.suffix != ".safetensors" or not path.is_file() or not is_model_file(path):
        return False
    with _naming_damage(path):
        return _description(path)["family"] == difference.FAMILY


def load_model(path: Path) -> Storable | Pretrained:
    """Rebuild the model that `save_model` or `save_difference` wrote, in this or an earlier release."""
    with _naming_damage(path):
        description, weights = _contents(path)
        model: Storable | Pretrained
        if description["family"] == _OWN_CLASS:
            raise InputError(f"{path} holds a {description['class']} of your own; build one and call its restore(path)")
        if description["family"] == difference.FAMILY:
            model = _with_difference(path, description, weights)
        else:
            load_weights(path, weights, model := build(description))
    provenance.attach(model, provenance.of_model_file(path.absolute(), description))
    return model


def restore_model(model: nn.Module, path: Path) -> None:
    """Give `model` the weights that `save_model` wrote, and the knowledge of what they trained on."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; give the model.safetensors of a run")
    with _naming_damage(path):
        description, weights = _contents(path)
    load_weights(path, weights, model)
    provenance.attach(model, provenance.of_model_file(path.absolute(), description))


def _contents(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    description, weights = _description(path), safetensors.torch.load_file(path)
    if checksum(weights) != description["sha256"]:
        raise ValueError("its weights do not match their checksum")
    return description, weights


def _with_difference(path: Path, description: Mapping[str, Any], stored: Mapping[str, Tensor]) -> Pretrained:
    model = _pretrained(original := description["original"])
    if checksum(model.model.state_dict()) != description["original_sha256"]:
        raise InputError(f"{path} is a difference from other weights than {original} has now")
    difference.add_difference(model.model, stored)
    model.origin = str(path)
    return model


def _pretrained(name: str) -> Pretrained:
    from mishear.models.huggingface.loading import load_pretrained  # transformers takes seconds to import

    return load_pretrained(name)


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
