"""`model.safetensors`: weights, with everything needed to rebuild the model in the metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from mishear.core.errors import InputError, check_format_version, choose
from mishear.core.files import replacing
from mishear.core.stft import Stft
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.weights import check_weights

FORMAT_VERSION = 1
_FAMILIES = {"deepspeech2": DeepSpeech2}


def save_model(model: DeepSpeech2, path: Path) -> None:
    weights = {name: weight.detach().cpu().clone() for name, weight in model.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "family": "deepspeech2",
        "architecture": asdict(model.architecture),
        "features": asdict(model.stft),
        "sha256": _checksum(weights),
    }
    # One key, because safetensors writes several in a random order and equal models should be equal files.
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(weights, {"mishear": json.dumps(description)}))


def load_model(path: Path) -> DeepSpeech2:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        weights = safetensors.torch.load_file(path)
        if "mishear" not in metadata:
            raise InputError(f"{path} was not written by mishear: its metadata describes no model")
        description = json.loads(metadata["mishear"])
        check_format_version(path, description["format_version"], FORMAT_VERSION)
        family = choose("model family", description["family"], _FAMILIES)
        model = family(Architecture(**description["architecture"]), Stft(**description["features"]))
        check_weights(path, weights, model.state_dict())
        if _checksum(weights) != description["sha256"]:
            raise ValueError("its weights do not match their checksum")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is a damaged model file: {error}") from None
    model.load_state_dict(weights)
    return model


def _checksum(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
