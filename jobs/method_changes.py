"""Which rows of an earlier release would now come out by another method, so that a resume must measure them again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from mishear.attacks.replay import Replay
from mishear.core.audio import without_offset
from mishear.core.band import Band
from mishear.core.decoding import AudioInputError
from mishear.core.signals import Waveforms
from mishear.datamodules.corpus import Utterance
from mishear.datamodules.earlier_reading import was_misread
from mishear.defenses.noise import Noise, Smooth
from mishear.defenses.room import Room
from mishear.lightning_modules.measurement import System
from mishear.lightning_modules.plan import Plan
from mishear.models.ctc import CtcRecognizer
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.recognizer import Recognizer
from mishear.run_files.names import SET_ASIDE
from mishear.run_files.patterns import pattern_file
from mishear.run_files.rows import FORMAT_VERSION, Result
from mishear.run_files.set_aside import set_aside

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    """What a row, or a universal pattern, was made with."""

    recognizer: Recognizer
    attack: str | None  # the run's, for its controls too; None for clean audio, and for audio that is only replayed
    utterance: Utterance | None = None
    transforms: frozenset[str] = frozenset()  # the names of its defences and channels


# The first version of the rows that were made the new way, and the methods that changed with it.
# For the next change, raise the rows' version and add a line.
CHANGES: list[tuple[int, Callable[[Method], object]]] = [
    (6, lambda made: made.attack in ("auto", "minimal", "cw", "qin")),  # margins, and steps in each bin
    (6, lambda made: Room.name in made.transforms),  # how long it rings
    (6, lambda made: made.attack and _holds(_is_narrow, made.utterance)),  # the band of an attack
    (6, lambda made: made.transforms & {Noise.name, Smooth.name} and _holds(_has_offset, made.utterance)),  # its level
    (4, lambda made: made.attack and not isinstance(made.recognizer, DeepSpeech2)),  # CTC labels, Whisper's loss
    (4, lambda made: not isinstance(made.recognizer, CtcRecognizer)),  # decoding
    (4, lambda made: made.utterance and was_misread(made.utterance)),  # the decoder of audio
    (4, lambda made: made.attack and _holds(_has_offset, made.utterance)),  # budgets and SNRs
]


def set_aside_outdated(
    folder: Path, work: Sequence[tuple[System, Plan]], utterances: Sequence[Utterance], row_version: int
) -> None:
    """Take the rows and patterns of changed methods out of a run that last wrote rows of `row_version`."""
    by_name, by_id = {system.name: (system, plan) for system, plan in work}, {u.id: u for u in utterances}

    @cache
    def has_changed(since: int, name: str, is_attacked: bool, utterance: str | None = None) -> bool:
        system, plan = by_name[name]
        attack = plan.attacks[0].description.attack if is_attacked else None
        transforms = frozenset(own.name for own in (*system.pipeline.defenses, *plan.channels))
        made = Method(system.pipeline.recognizer, attack, by_id.get(utterance or ""), transforms)
        return any(since < version and applies(made) for version, applies in CHANGES)

    def is_outdated(row: Result) -> bool:
        if row.system not in by_name:
            return False
        is_attacked = bool(row.eps) and row.made_against is None
        is_changed = has_changed(row.format_version, row.system, is_attacked, row.id)
        system, plan = by_name[row.system]
        return is_changed or row.rule.name != system.pipeline.text_rule.name or _replays_newer_audio(plan, row)

    patterns = [
        file
        for system, plan in work
        for file in (pattern_file(system.place(attack.description)) for attack in plan.attacks)
        if (folder / file).exists() and has_changed(row_version, system.name, True)
    ]
    name = f"before-version-{FORMAT_VERSION}"
    if (rows := set_aside(folder, name, is_outdated, patterns)) or patterns:
        what = f"{rows} row(s){f' and {len(patterns)} pattern(s)' * bool(patterns)}"
        place = folder / SET_ASIDE / name
        log.warning("An earlier release made %s by another method. They are now in %s; measuring again.", what, place)


def _replays_newer_audio(plan: Plan, row: Result) -> bool:
    """Whether the evaluation that a transfer reads has since made this row's audio again."""
    replays = (attack for attack in plan.attacks if isinstance(attack, Replay))
    description = row.made_against, row.eps
    sources = (r.rows.get(row.id) for r in replays if (r.description.made_against, r.description.eps) == description)
    return any(source and source.format_version > row.format_version for source in sources)


def _holds(claim: Callable[[Tensor], bool], utterance: Utterance | None) -> bool:
    try:
        return utterance is not None and claim(utterance.read().audio)
    except AudioInputError:
        return False


def _has_offset(clip: Tensor) -> bool:
    return not torch.equal(without_offset(clip), clip)


def _is_narrow(clip: Tensor) -> bool:
    return Band(Waveforms.from_clips([clip])).is_narrow
