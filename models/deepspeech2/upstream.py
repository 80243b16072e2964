"""deepspeech.pytorch's v2 `.pth` and v3 `.ckpt` files, as our DeepSpeech2."""

import re
from pathlib import Path
from typing import Any

import torch

from mishear.core.errors import InputError
from mishear.core.stft import Stft
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.inert_pickle import Placeholder
from mishear.models.weights import check_weights

_CELL_BY_GATES = {4: "lstm", 3: "gru", 1: "rnn"}
_V2_GAIN = 32768 / 32767  # v2 divides 16-bit samples by 32767
_UPSTREAM_NAMES = {
    r"convolutions\.0\.conv": "conv.seq_module.0",
    r"convolutions\.0\.norm": "conv.seq_module.1",
    r"convolutions\.1\.conv": "conv.seq_module.3",
    r"convolutions\.1\.norm": "conv.seq_module.4",
    r"recurrent\.(\d+)\.norm": r"rnns.\1.batch_norm.module",
    r"recurrent\.(\d+)\.forward_rnn": r"rnns.\1.rnn",
    r"recurrent\.(\d+)\.backward_rnn(.+)": r"rnns.\1.rnn\2_reverse",
    r"lookahead\.": "lookahead.0.",
    r"output_norm\.": "fc.0.module.0.",
    r"output\.": "fc.0.module.1.",
}


def upstream_model(path: Path, checkpoint: Any) -> DeepSpeech2:
    """Return the model of a checkpoint that `load_inert` read from `path`."""
    if isinstance(checkpoint, dict) and "mishear_format_version" in checkpoint:
        raise InputError(f"{path} is a training state, for --resume; the model is {path.parent / 'model.safetensors'}")
    try:
        weights = checkpoint["state_dict"]
        model = _build(checkpoint, weights)
        ours = model.state_dict()
        names = {name: _upstream_name(name) for name in ours if name != "output.bias"}
        check_weights(path, weights, {theirs: ours[name] for name, theirs in names.items()})
    except KeyError as error:
        raise InputError(f"{path} is not a whole deepspeech.pytorch checkpoint: it lacks {error}") from None
    except (TypeError, AttributeError, ValueError, IndexError):
        raise InputError(f"{path} is not a deepspeech.pytorch checkpoint") from None
    no_bias = {"output.bias": torch.zeros_like(ours["output.bias"])}
    model.load_state_dict({name: weights[theirs] for name, theirs in names.items()} | no_bias)
    return model


def _build(checkpoint: dict[str, Any], weights: dict[str, torch.Tensor]) -> DeepSpeech2:
    is_v3 = "hyper_parameters" in checkpoint
    settings = checkpoint["hyper_parameters"] if is_v3 else checkpoint
    audio = _plain(settings["spect_cfg" if is_v3 else "audio_conf"])
    gates, hidden_size = weights["rnns.0.rnn.weight_hh_l0"].shape
    bidirectional = any(name.endswith("_reverse") for name in weights)
    architecture = Architecture(
        conv_channels=len(weights["conv.seq_module.0.weight"]),
        rnn_type=_CELL_BY_GATES[gates // hidden_size],  # type: ignore[arg-type]
        rnn_layers=(_plain(settings["model_cfg"]) if is_v3 else settings)["hidden_layers"],
        hidden_size=hidden_size,
        bidirectional=bidirectional,
        lookahead=Architecture.lookahead if bidirectional else weights["lookahead.0.conv.weight"].shape[2],
        magnitude_gain=1.0 if is_v3 else _V2_GAIN,
        labels="".join(_plain(settings["labels"])),
    )
    rate = audio["sample_rate"]
    stft = Stft(
        size=int(rate * audio["window_size"]),
        hop=int(rate * audio["window_stride"]),
        window=audio["window"],
        periodic=is_v3 or "version" not in checkpoint,  # only v2.0 has `version`, and the symmetric window
        sample_rate=rate,
    )
    return DeepSpeech2(architecture, stft)


def _plain(value: Any) -> Any:
    """The values inside pickled omegaconf containers, dataclasses and enums."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, Placeholder):
        return value
    if value.state is None:
        return value.arguments[0]
    return _plain(value.state.get("_content", value.state.get("_val", value.state)))


def _upstream_name(name: str) -> str:
    pattern = next(pattern for pattern in _UPSTREAM_NAMES if re.match(pattern, name))
    return re.sub(pattern, _UPSTREAM_NAMES[pattern], name, count=1)
