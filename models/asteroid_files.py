"""Asteroid's model files. The usual ConvTasNet needs no Asteroid; its other separators need the package."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mishear.core.errors import MALFORMED, InputError, as_input_error
from mishear.core.signals import SAMPLE_RATE
from mishear.models.convtasnet.network import MASK_ACTIVATIONS, ConvTasNet, Dimensions
from mishear.models.separator import Separator
from mishear.models.weights import load_weights

HUB_FILE = "pytorch_model.bin"
_DEFAULT_RATE = 8000  # what Asteroid stores when a recipe does not pass the rate on
_PUBLISHED_AT_16_KHZ = re.compile(r"_Libri\dMix_[a-z]+_16k")
_OUR_NAMES = {
    r"^masker\.TCN\.": "blocks.",
    r"^masker\.": "",
    r"\.filterbank\._filters$": ".weight",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
}


class AsteroidSeparator(Separator):
    """A separator that runs one of Asteroid's own models."""

    def __init__(self, model: nn.Module, streams: int) -> None:
        super().__init__()
        self.model = model
        self.streams = streams

    def forward(self, mixtures: Tensor) -> Tensor:
        return self.model(mixtures)


def asteroid_model(path: Path, content: Any) -> Separator:
    """Return the separator of what `load_inert` read from `path`."""
    if not isinstance(content, dict) or not {"model_name", "model_args", "state_dict"} <= content.keys():
        raise InputError(f"{path} is not a separator: give a file from Asteroid's `serialize` or from mishear train")
    kind, arguments, weights = content["model_name"], content["model_args"], content["state_dict"]
    with as_input_error(lambda error: f"{path} describes a {kind} that cannot be built: {error}", *MALFORMED):
        if kind == "ConvTasNet" and _is_usual(arguments):
            separator = _our_convtasnet(path, arguments, weights)
        else:
            separator = _through_asteroid(path, kind, arguments, weights)
        separator.sample_rate = _true_rate(path, content)
    return separator


def _is_usual(arguments: dict[str, Any]) -> bool:
    return (
        arguments.get("fb_name", "free") in ("free", "FreeFB")
        and arguments.get("norm_type", "gLN") == "gLN"
        and arguments.get("mask_act", "sigmoid") in MASK_ACTIVATIONS
        and arguments.get("encoder_activation") in (None, "linear")
        and not arguments.get("causal")
    )


def _our_convtasnet(path: Path, arguments: dict[str, Any], weights: dict[str, Tensor]) -> Separator:
    model = ConvTasNet(Dimensions(**{f.name: arguments[f.name] for f in fields(Dimensions) if f.name in arguments}))
    for theirs, ours in _OUR_NAMES.items():
        weights = {re.sub(theirs, ours, name): weight for name, weight in weights.items()}
    load_weights(path, weights, model)
    return model


def _through_asteroid(path: Path, kind: str, arguments: dict[str, Any], weights: dict[str, Tensor]) -> Separator:
    try:
        import asteroid.models
    except ImportError as error:
        advice = "in mishear's folder, run pip install '.[asteroid]'"
        raise InputError(f"the {kind} in {path} needs Asteroid ({error}); {advice}") from None
    model = asteroid.models.get(kind)(**arguments)
    load_weights(path, weights, model)
    return AsteroidSeparator(model, arguments["n_src"])


def _true_rate(path: Path, content: dict[str, Any]) -> int:
    """The rate of the training data, where the file or its published name tells it; else the stored one."""
    stored = int(content["model_args"].get("sample_rate", _DEFAULT_RATE))
    trained_at = content.get("infos", {}).get("training_config", {}).get("data", {}).get("sample_rate")
    return int(trained_at or (SAMPLE_RATE if _PUBLISHED_AT_16_KHZ.search(str(path)) else stored))
