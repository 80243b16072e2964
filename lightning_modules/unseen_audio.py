"""A model is scored only on audio that it did not train on, unless the user asks for that."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mishear.core.errors import InputError
from mishear.core.signatures import Signatures
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.identity import readable
from mishear.datamodules.training_audio import training_audio
from mishear.lightning_modules.measurement import System
from mishear.run_files.roster import Roster, ids_among

log = logging.getLogger(__name__)


def check_unseen(
    systems: Sequence[System], roster: Roster, corpus: Corpus, history: Sequence[Mapping[str, Any]]
) -> None:
    """Refuse to score a model on its training audio, unless `--split train` or `mishear attack` asked for it.

    `history` holds the job's settings, and for a transfer those of each run that the audio came through.
    """
    if any("file" in settings for settings in history):
        return
    models = {system.recognizer: system.pipeline.recognizer for system in systems}
    separators = {system.separator: system.pipeline.separator for system in systems if system.pipeline.separator}
    for name, model in [*models.items(), *separators.items()]:
        if not (seen := ids_among(trained_on := training_audio(model), roster)):
            continue
        finding = f"{name} trained on the audio of {len(seen)} of these {len(roster)} utterances, such as {seen[0]}"
        if any(settings.get("split") == "train" for settings in history):
            log.warning("%s, so its figures here say nothing about new speech.", finding)
        elif "run" in history[0]:
            raise InputError(f"{finding}; transfer from an evaluation of other audio, or from one with --split train")
        else:
            held_out = "add --split validation for the part that it held out, " * _has_unseen_part(corpus, trained_on)
            raise InputError(f"{finding}; {held_out}give other --data, or add --split train to score it all the same")


def _has_unseen_part(corpus: Corpus, trained_on: Signatures) -> bool:
    try:
        return corpus.is_unsplit and not ids_among(trained_on, readable(corpus.read("validation")))
    except InputError:
        return False
