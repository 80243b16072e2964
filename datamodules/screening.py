"""Every utterance is checked before a job starts."""

from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from mishear.core.audio import audio_seconds
from mishear.core.batch import Transcripts
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.corpus import Utterance
from mishear.models.recognizer import Recognizer
from mishear.scoring.run_facts import LeftOut


class Speller(NamedTuple):
    """A recogniser, and the texts that it must be able to say, given an utterance's own."""

    recognizer: Recognizer
    to_say: Callable[[Transcripts], Transcripts] = tuple


class Screened(NamedTuple):
    utterances: list[Utterance]
    seconds: list[float]
    left_out: list[LeftOut]


def screen(
    utterances: Sequence[Utterance],
    spellers: Sequence[Speller] = (),
    skip_bad: bool = False,
    max_seconds: float | None = None,
) -> Screened:
    with ThreadPool() as pool:
        pairs = list(zip(utterances, pool.map(_seconds, utterances), strict=True))
    kept = [(u, seconds) for u, seconds in pairs if seconds <= (max_seconds or seconds)]
    if not kept:
        raise InputError(f"the shortest clip has {min(seconds for _, seconds in pairs):.2f} s; raise --max_seconds")
    for utterance, seconds in kept:
        try:
            for recognizer, to_say in spellers:
                for text in to_say(utterance.texts):
                    recognizer.check_text(text, round(seconds * SAMPLE_RATE))
        except InputError as error:
            raise InputError(f"{utterance.id if utterance.mixture else utterance.path}: {error}") from None
    long = [LeftOut(u.id, "longer than --max_seconds") for u, seconds in pairs if seconds > (max_seconds or seconds)]
    return Screened([u for u, _ in kept], [seconds for _, seconds in kept], long)


def _seconds(utterance: Utterance) -> float:
    return len(utterance.mixture.render().audio) / SAMPLE_RATE if utterance.mixture else audio_seconds(utterance.path)
