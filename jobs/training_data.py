"""The two sets of a training run: kept apart by their content, and the same at every resume."""

import logging
from pathlib import Path

from mishear.core.errors import InputError
from mishear.datamodules.corpus import check_apart
from mishear.datamodules.identity import readable
from mishear.datamodules.speech import SpeechDataModule, SpeechSet
from mishear.datamodules.training_audio import training_audio
from mishear.lightning_modules.training_module import TrainingModule
from mishear.run_files.folder import began_in_version
from mishear.run_files.roster import TRAINING, VALIDATION, ids_among, read_rosters, signatures_of

log = logging.getLogger(__name__)


def settled(
    module: TrainingModule, data: SpeechDataModule, folder: Path | None, has_given_validation: bool
) -> dict[str, SpeechSet]:
    """Read and check the data for the run in `folder`, which may have begun before. Return the sets by name."""
    data.list_as_in(folder)
    earlier = read_rosters(folder) if folder else {}
    # An earlier release knew no copies, and its run can only go on with the sets that it had.
    may_hold_copies = folder is not None and began_in_version(folder) == 1
    is_restored = data.keep_training_to(earlier.get(TRAINING, ()), earlier.get(VALIDATION, ()))
    _, validation = data.for_training()
    if data.corpus.validation is None and not (may_hold_copies or is_restored):
        _leave_out_copies_of_held_out_audio(data)
    training = data.training_speech
    own, inherited = signatures_of(training.roster), training_audio(module)
    if copies := ids_among(own, validation.roster):
        if not may_hold_copies:
            check_apart(training.utterances, validation.utterances, "training and the validation")
        log.warning("%d validation clip(s) are copies of training audio, such as %s.", len(copies), copies[0])
    if known := ids_among(inherited, validation.roster):
        finding = f"the starting model trained on {len(known)} of the validation utterances, such as {known[0]}"
        if has_given_validation and not may_hold_copies:
            raise InputError(f"{finding}; give other audio as --validation")
        log.warning("Validation flatters this run: %s. Give other audio as --validation.", finding)
    return {TRAINING: training, VALIDATION: validation}


def _leave_out_copies_of_held_out_audio(data: SpeechDataModule) -> None:
    """Of all that is held out and not only of what `--limit` takes, so that `--split validation` stays unseen."""
    held_out = signatures_of(readable(data.corpus.read("validation")))
    copies = ids_among(held_out, data.training_speech.roster)
    if len(copies) == len(data.training_speech):
        raise InputError(f"all the audio of {data.corpus.name} is held out or a copy of that; add other recordings")
    data.leave_out_of_training(copies, "copies of held-out audio")
