"""The audio that a model trained on, and that its parents did."""

import logging
from collections.abc import Collection
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from mishear.core.errors import InputError
from mishear.core.files import read_text
from mishear.core.signatures import Signatures
from mishear.datamodules.catalog import local_path, open_corpus
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.earlier_reading import as_listed_earlier, has_earlier_fingerprint
from mishear.datamodules.identity import readable
from mishear.datamodules.speech import spread
from mishear.models.catalog import SHIPPED
from mishear.models.model_file import is_model_file, read_provenance
from mishear.models.provenance import Provenance, of_hugging_face_folder, provenances
from mishear.run_files.config import dotted_settings
from mishear.run_files.facts import read_facts
from mishear.run_files.names import CONFIG_FILE
from mishear.run_files.roster import TRAINING, read_rosters, signatures_of

_WEIGHTS = "model.safetensors"

log = logging.getLogger(__name__)


def training_audio(model: nn.Module) -> Signatures:
    """Return the recordings that `model`, or any model inside it, is known to have trained on."""
    return reduce(or_, map(_audio, provenances(model)), Signatures())


def _audio(provenance: Provenance, descendants: Collection[Path] = ()) -> Signatures:
    """A model of 0.7.0 or earlier records nothing, but its run's settings say what it read."""
    if provenance.training_audio is not None:
        return provenance.training_audio
    folder = provenance.file.resolve().parent
    if folder in descendants or provenance.file.name != _WEIGHTS or not (settings := _training_settings(folder)):
        return Signatures()
    started_in = _working_folder(folder, str(settings.get("out")))
    try:
        audio = _read_by_run(folder, settings, started_in)
    except (InputError, OSError) as error:
        log.warning("Cannot tell what %s trained on, so nothing keeps it from that audio: %s.", provenance.file, error)
        audio = Signatures()
    if (name := settings.get("recognizer") or settings.get("separator")) and (parent := _parent(name, started_in)):
        audio |= _audio(parent, [*descendants, folder])
    return audio


def _training_settings(folder: Path) -> dict[str, Any]:
    try:
        settings = dotted_settings(read_text(folder / CONFIG_FILE))
    except (InputError, yaml.YAMLError, AttributeError):  # none, or another program's
        return {}
    return settings if "data" in settings and "optimizer.lr" in settings else {}


def _working_folder(folder: Path, out: str) -> Path:
    """Where the run's relative paths start, as far as its own `out` shows that."""
    parts = Path(out).parts
    return folder.parents[len(parts) - 1] if parts and folder.parts[1:][-len(parts) :] == parts else Path()


def _found(name: str, started_in: Path) -> Path | None:
    return next((path for path in (started_in / Path(name).expanduser(), Path(name)) if path.exists()), None)


def _read_by_run(folder: Path, settings: dict[str, Any], started_in: Path) -> Signatures:
    if roster := read_rosters(folder).get(TRAINING):  # the run has been resumed since
        return signatures_of(roster)
    corpora = []
    for name in settings["data"] if isinstance(settings["data"], list) else [settings["data"]]:
        source = name if name == "sample" else _found(name, started_in) or local_path(name)
        if source is None:
            raise InputError(f"{name} is gone")
        corpora.append(as_listed_earlier(open_corpus(str(source))))
    corpus = Corpus.pooled(corpora, settings.get("network.speakers", 1))
    listed = corpus.listed("train") if settings.get("validation") else corpus.read("train")
    facts = read_facts(folder)
    left_out = {item.id for item in facts.left_out} if facts else set()
    utterances = [utterance for utterance in spread(listed, settings.get("limit")) if utterance.id not in left_out]
    roster = readable(utterances)
    stored = facts.fingerprints.get(TRAINING) if facts and facts.format_version == 1 else None
    if stored and not (
        len(roster) == len(utterances) and has_earlier_fingerprint(stored, utterances, [m.seconds for m in roster])
    ):
        raise InputError(f"{corpus.name} has changed since")
    return signatures_of(roster)


def _parent(name: str, started_in: Path) -> Provenance | None:
    if (path := SHIPPED.get(name) or _found(name, started_in)) is None:
        return None
    if path.suffix == ".safetensors" and is_model_file(path):
        return read_provenance(path)
    folder = path if path.is_dir() else path.parent
    return of_hugging_face_folder(folder) if (folder / "config.json").is_file() else None
