"""What a Lightning checkpoint of a training module says of its model, so that it loads wherever a model file does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from mishear.core.errors import MALFORMED, InputError, as_input_error, check_format_version
from mishear.core.signatures import Signatures
from mishear.models import model_file, provenance
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.recognizer import Recognizer
from mishear.models.trained_parts import NOTHING, Parts, choose_trained_parts, fixed_weights
from mishear.models.weights import checksum, load_weights

FORMAT_VERSION = 2  # in version 1, a checkpoint holds every weight and no adapter
KEY = "mishear_model"


def describe(model: nn.Module) -> dict[str, Any]:
    """Return plain values from which `rebuild` makes a model of this shape. Of a user's own class it has the name."""
    if isinstance(model, Pretrained):
        found: dict[str, Any] = {"huggingface": model.source}
    elif type(model) in model_file.FAMILIES:
        found = model_file.describe(model)  # type: ignore[arg-type]
    else:
        found = {"own_class": type(model).__name__}
    return found | {"language": getattr(model, "language", None)}


def rebuild(description: Mapping[str, Any]) -> nn.Module:
    """Return the described model, without its trained weights. A Hugging Face model starts from its source again."""
    if "own_class" in description:
        raise InputError("the model is of your own class; give one to load_from_checkpoint, as recognizer or separator")
    model: nn.Module
    if "huggingface" in description:
        from mishear.models.catalog import load_recognizer  # which imports this module

        model = load_recognizer(description["huggingface"])
        model.name = None  # training has changed it
    else:
        model = model_file.build(description)
    language = description["language"]
    return model.in_language(language) if language and isinstance(model, Recognizer) else model


def describe_parts(model: nn.Module, lora: int | None, freeze: Parts | None) -> dict[str, Any]:
    """Return the arguments that `choose_trained_parts` had, and a checksum of the weights that it fixed."""
    return {"lora": lora, "freeze": freeze, "fixed_sha256": checksum(fixed_weights(model))}


def check_fixed_weights(checkpoint: Mapping[str, Any], parts: Mapping[str, Any]) -> None:
    """Refuse a checkpoint that leaves out other weights than the fixed ones of the model with these `parts`."""
    if (stored := checkpoint.get(KEY, {}).get("trained_parts")) and stored["fixed_sha256"] != parts.get("fixed_sha256"):
        raise InputError("the checkpoint holds only the weights that train, and the model's others are not its own")


def stamp(
    checkpoint: dict[str, Any], model: nn.Module, prefix: str, training_audio: Signatures, parts: Mapping[str, Any]
) -> None:
    """Add the description of `model`, whose weights begin with `prefix` in the checkpoint.

    With `parts`, which `describe_parts` made, the checkpoint holds only the weights that train.
    """
    record = {"prefix": prefix, "description": describe(model), "training_audio": provenance.as_record(training_audio)}
    checkpoint[KEY] = {"format_version": FORMAT_VERSION, "trained_parts": dict(parts)} | record


def note_training_audio(model: nn.Module, checkpoint: Mapping[str, Any]) -> None:
    """Tell `model` what the checkpoint's weights trained on."""
    if KEY in checkpoint and (audio := provenance.from_record(Path(KEY), checkpoint[KEY]["training_audio"])[1]):
        provenance.note_training(model, audio)


def model_in(path: Path, checkpoint: Mapping[str, Any]) -> nn.Module:
    """Return the model of a checkpoint that has `KEY`, which was read from `path`."""
    with as_input_error(lambda error: f"{path} is a damaged checkpoint: {error!r}", *MALFORMED):
        record = checkpoint[KEY]
        check_format_version(path, record["format_version"], FORMAT_VERSION)
        model, prefix = rebuild(record["description"]), f"{record['prefix']}."
        stored = checkpoint["state_dict"]
        weights = {name.removeprefix(prefix): weight for name, weight in stored.items() if name.startswith(prefix)}
        if parts := record.get("trained_parts"):
            # A checkpoint that froze nothing may still leave out the feature encoder, as its checksum shows.
            lacks_encoder = parts["freeze"] in (NOTHING, [NOTHING]) and parts["fixed_sha256"] != checksum({})
            choose_trained_parts(Recognizer.checked(model), parts["lora"], None if lacks_encoder else parts["freeze"])
            check_fixed_weights(checkpoint, describe_parts(model, parts["lora"], parts["freeze"]))
            weights = fixed_weights(model) | weights
    load_weights(path, weights, model)
    if isinstance(model, Pretrained):
        model.merge_adapter()
        model.note_change()
    note_training_audio(model, checkpoint)
    return model
