"""Every utterance is checked before a job starts."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mishear.core.batch import Transcripts
from mishear.core.errors import InputError
from mishear.core.progress import tracked
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.corpus import MISSING, NOT_PLAIN, Fault, Utterance
from mishear.datamodules.index import measure
from mishear.models.ctc import CtcRecognizer
from mishear.models.recognizer import Recognizer
from mishear.run_files.facts import TOO_LONG, LeftOut

_UNSPELLABLE = "with a text that cannot be spelled or fitted"

log = logging.getLogger(__name__)


class TextCheck(NamedTuple):
    """A recogniser, and the texts that it must be able to say, given an utterance's own."""

    recognizer: Recognizer
    to_say: Callable[[Transcripts], Transcripts] = tuple


class Screened(NamedTuple):
    """The utterances that passed their checks, with their lengths, and those that did not."""

    utterances: list[Utterance]
    seconds: list[float]
    left_out: list[LeftOut]


def screen(
    utterances: Sequence[Utterance],
    text_checks: Sequence[TextCheck] = (),
    skip_bad: bool = False,
    max_seconds: float | None = None,
) -> Screened:
    """Check the utterances, and name each that cannot be used. Unless `skip_bad`, there must be none."""
    for recognizer, to_say in text_checks:  # a target that cannot be spelled is one mistake, not one for each utterance
        for target in to_say(()):
            recognizer.check_target(target)
    screened, bad, too_long = Screened([], [], []), [], []
    measured = zip(utterances, measure(utterances), strict=True)
    for utterance, seconds in tracked(measured, "checking texts", len(utterances), "utterances"):
        if isinstance(seconds, Fault):
            bad.append(LeftOut(utterance.id, *_with_listed_fault(utterance, seconds)))
        elif fault := utterance.fault_given(seconds):
            bad.append(LeftOut(utterance.id, *fault))
        elif max_seconds is not None and seconds > max_seconds:
            screened.left_out.append(LeftOut(utterance.id, TOO_LONG))
            too_long.append(seconds)
        elif fault := _spelling_fault(utterance, seconds, text_checks):
            bad.append(LeftOut(utterance.id, *fault))
        else:
            screened.utterances.append(utterance)
            screened.seconds.append(seconds)
    if len(bad) == len(utterances) > 1 and _is_the_targets_fault(bad, text_checks):
        raise InputError(f"the target fits none of the {len(bad)} utterances, such as {bad[0].detail}")
    if bad:
        _report(bad, len(utterances), skip_bad)
    if too_long and not screened.utterances:
        raise InputError(f"the shortest clip has {min(too_long):.2f} s; raise --max_seconds")
    _note_dropped_accents(screened.utterances, text_checks)
    screened.left_out.extend(bad)
    return screened


def _with_listed_fault(utterance: Utterance, of_audio: Fault) -> Fault:
    """Both are named, so that one round of repairs is enough."""
    if utterance.fault is None or utterance.fault.reason in (MISSING, NOT_PLAIN):
        return utterance.fault or of_audio
    return Fault(utterance.fault.reason, f"{utterance.fault.detail}; {of_audio.detail}")


def _spelling_fault(utterance: Utterance, seconds: float, text_checks: Sequence[TextCheck]) -> Fault | None:
    causes = {}
    for recognizer, to_say in text_checks:
        for text in to_say(utterance.texts):
            try:
                recognizer.check_text(text, round(seconds * SAMPLE_RATE))
            except InputError as error:
                causes[text] = str(error)
    return Fault(_UNSPELLABLE, f"{utterance.label}: {'; '.join(causes.values())}") if causes else None


def _is_the_targets_fault(bad: Sequence[LeftOut], text_checks: Sequence[TextCheck]) -> bool:
    return all(item.reason == _UNSPELLABLE for item in bad) and all(to_say(()) for _, to_say in text_checks)


def _report(bad: Sequence[LeftOut], total: int, skip_bad: bool) -> None:
    counts = ", ".join(f"{count} {reason}" for reason, count in Counter(item.reason for item in bad).items())
    if len(bad) == 1 and (total == 1 or not skip_bad):
        raise InputError(bad[0].detail)
    for item in bad:
        log.warning("%s%s", "Left out: " if skip_bad else "", " ".join(str(item.detail).splitlines()))
    if len(bad) == total:
        raise InputError(f"none of the {total} utterances can be used ({counts}), so --skip_bad leaves nothing")
    if not skip_bad:
        raise InputError(f"{len(bad)} of {total} utterances cannot be used ({counts}); mend them, or add --skip_bad")
    log.warning("Left out %d of %d utterances: %s.", len(bad), total, counts)


def _note_dropped_accents(utterances: Sequence[Utterance], text_checks: Sequence[TextCheck]) -> None:
    dropped: dict[str, set[str]] = {}
    for recognizer, to_say in text_checks:
        if isinstance(recognizer, CtcRecognizer):
            for utterance in utterances:
                if letters := recognizer.alphabet.accents_lost(" ".join(to_say(utterance.texts))):
                    dropped.setdefault(utterance.id, set()).update(letters)
    if dropped:
        log.info(
            "The model lacks %s, so accents are dropped to spell %d utterance(s), such as %s. They count in scoring.",
            ", ".join(sorted(set().union(*dropped.values()))),
            len(dropped),
            next(iter(dropped)),
        )
