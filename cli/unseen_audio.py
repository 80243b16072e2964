"""A model is scored only on audio that it did not train on, unless the user asks for that."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from mishear.cli.parsing import read_config
from mishear.core.errors import InputError
from mishear.core.signatures import Signatures
from mishear.datamodules.corpus import Corpus
from mishear.datamodules.identity import readable
from mishear.datamodules.training_audio import training_audio
from mishear.lightning_modules.measurement import System
from mishear.run_files.names import CONFIG_FILE
from mishear.run_files.roster import SCORED, Roster, ids_among, read_rosters

log = logging.getLogger(__name__)


def with_original_signatures(roster: Roster, options: Namespace) -> Roster:
    """Give a transfer's utterances the signatures that its source noted, which mixing has since hidden."""
    if "run" not in options:
        return roster
    noted = {member.id: member.signatures for member in read_rosters(Path(options.run).expanduser()).get(SCORED, ())}
    return [member._replace(signatures=noted.get(member.id, member.signatures)) for member in roster]


def check_unseen(systems: Sequence[System], roster: Roster, corpus: Corpus, options: Namespace) -> None:
    """Refuse to score a model on its training audio, unless `--split train` or `mishear attack` asked for it."""
    history = list(_settings_back_to_the_data(options))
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
        elif "run" in options:
            raise InputError(f"{finding}; transfer from an evaluation of other audio, or from one with --split train")
        else:
            held_out = "add --split validation for the part that it held out, " * _has_unseen_part(corpus, trained_on)
            raise InputError(f"{finding}; {held_out}give other --data, or add --split train to score it all the same")


def _settings_back_to_the_data(options: Namespace) -> Iterator[dict[str, Any]]:
    """This command's settings, and for a transfer those of each run that the audio came through."""
    settings, visited = options.as_dict(), set()
    yield settings
    while "run" in settings and (config := Path(settings["run"], CONFIG_FILE).expanduser()).exists():
        if config in visited:
            return
        visited.add(config)
        yield (settings := read_config(config))


def _has_unseen_part(corpus: Corpus, trained_on: Signatures) -> bool:
    try:
        return corpus.is_unsplit and not ids_among(trained_on, readable(corpus.read("validation")))
    except InputError:
        return False
