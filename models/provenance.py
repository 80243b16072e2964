"""What a model knows of the audio that it trained on, and where that is stored."""

import json
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mishear import checkpoints
from mishear.core.errors import MALFORMED, as_input_error, check_format_version
from mishear.core.files import read_text, write_file
from mishear.core.signatures import Signatures

FORMAT_VERSION = 1
# By the checksum of each model's weights, so that a copy of its file is known too.
SHIPPED_AUDIO = Path(checkpoints.__file__).with_name("training_audio.json")
_ATTRIBUTE = "mishear_training_audio"  # of a loaded model, and in a Hugging Face config


class Provenance(NamedTuple):
    """The file that a model was loaded from, and the audio that it records, if it does."""

    file: Path
    training_audio: Signatures | None


def as_record(audio: Signatures) -> dict[str, Any]:
    """Return `audio` in the form in which it is stored."""
    return {"format_version": FORMAT_VERSION, "signatures": audio.encode()}


def from_record(file: Path, record: Any) -> Provenance:
    """Read what `as_record` made, or None, as found in `file`."""
    if record is None:
        return Provenance(file, None)
    with as_input_error(lambda _: f"the list of training audio in {file} is damaged", *MALFORMED):
        check_format_version(f"the list of training audio in {file}", record["format_version"], FORMAT_VERSION)
        return Provenance(file, Signatures.decode(record["signatures"]))


def of_model_file(file: Path, description: dict[str, Any]) -> Provenance:
    """Return the provenance of a model file with this description in its metadata."""
    return from_record(file, description.get("training_audio") or _shipped().get(description["sha256"]))


def of_hugging_face_folder(folder: Path) -> Provenance:
    """Return the provenance of a `save_pretrained` folder."""
    return from_record(folder / "model.safetensors", json.loads(read_text(folder / "config.json")).get(_ATTRIBUTE))


def add_to_hugging_face_folder(folder: Path, audio: Signatures) -> None:
    """Record `audio` in the config, which goes wherever the model does, to the Hub too."""
    config = json.loads(read_text(folder / "config.json")) | {_ATTRIBUTE: as_record(audio)}
    write_file(folder / "config.json", json.dumps(config, indent=2) + "\n")


def of_adapter_folder(folder: Path) -> Provenance:
    """Return the provenance of a `peft` adapter."""
    file = folder / SHIPPED_AUDIO.name
    with as_input_error(lambda _: f"{file} is damaged", *MALFORMED):
        return from_record(file, json.loads(read_text(file)) if file.is_file() else None)


def add_to_adapter_folder(folder: Path, audio: Signatures) -> None:
    """Record `audio` in a file of its own, since `peft` warns of a config with other keys."""
    write_file(folder / SHIPPED_AUDIO.name, json.dumps(as_record(audio)) + "\n")


def attach(model: nn.Module, provenance: Provenance) -> None:
    """Keep `provenance` with a loaded model."""
    vars(model)[_ATTRIBUTE] = provenance


def note_training(model: nn.Module, audio: Signatures) -> None:
    """Record all that a model in memory has trained on. It goes to a layer, which the model's shallow copies share."""
    attach(next(model.children(), model), Provenance(Path(_ATTRIBUTE), audio))


def provenances(model: nn.Module) -> list[Provenance]:
    """Return those of `model` and of the models inside it."""
    found = {}
    for module in model.modules():
        if own := vars(module).get(_ATTRIBUTE):
            found[own.file] = own
        elif source := vars(module).get("name_or_path"):  # as transformers notes it
            file = Path(source, "model.safetensors")
            if file not in found:
                found[file] = from_record(file, getattr(module.config, _ATTRIBUTE, None))
    return list(found.values())


def known_audio(model: nn.Module) -> Signatures | None:
    """Return all the training audio that `model` and the models inside it record, or None if none records any."""
    known = [own.training_audio for own in provenances(model) if own.training_audio is not None]
    return reduce(or_, known) if known else None


@cache
def _shipped() -> dict[str, Any]:
    return json.loads(read_text(SHIPPED_AUDIO))
