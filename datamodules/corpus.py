"""What a corpus reader returns, and how a corpus is split."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from mishear.core.batch import Transcripts
from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed
from mishear.datamodules.clips import Audio, Clip, read_clip
from mishear.datamodules.mixing.mixture import Mixed, Mixture
from mishear.datamodules.segments import DURATION_SLACK, Segment

Split = Literal["train", "validation", "test"]

_HELD_OUT_SHARE = 0.07
_MOST_HELD_OUT = 500
_FEWEST_SPEAKERS_TO_HOLD_ONE_OUT = 10
_MAIN_SPEAKER_SHARE = 0.2  # a speaker with more of the utterances always trains
_SPLIT_NAMES: dict[Split, str] = {"train": "train(ing)?", "validation": "validation|valid|val|dev", "test": "test|eval"}

MISSING, CUT_SHORT, NOT_PLAIN = "missing", "cut short", "in a cut that is not plain audio"


class Fault(NamedTuple):
    """Why an utterance cannot be used."""

    reason: str  # a few words that fit after a count
    detail: str  # one line that names the file


def no_transcript(detail: str) -> Fault:
    """Return the fault of an utterance whose text is not known."""
    return Fault("without a transcript", detail)


def file_of(audio: Audio) -> Path | None:
    """Return the file that `audio` is, or is a part of."""
    return audio.path if isinstance(audio, Segment) else audio if isinstance(audio, Path) else None


def audio_fault(files: Sequence[Audio], detail: str) -> Fault:
    """Return the fault of an utterance whose `files` could not be read."""
    is_there = all(map(os.path.exists, filter(None, map(file_of, files))))
    return Fault("unreadable" if is_there else MISSING, detail)


class Utterance(NamedTuple):
    """One clip of a corpus, with what is said in it."""

    id: str
    audio: Audio
    texts: Transcripts
    speaker: str | None = None
    mixture: Mixture | None = None  # how to get the audio of several speakers; `audio` is then one of its files
    stated_seconds: float | None = None  # of the audio that the text is for, where a manifest says
    fault: Fault | None = None  # found while listing, and reported with the others by `screen`
    may_be_shorter: bool = False  # than `stated_seconds`, in a run that began before that was a fault

    @property
    def path(self) -> Path:
        """The file that the audio is, or is a part of."""
        if (path := file_of(self.audio)) is None:
            raise AttributeError(f"{self.audio} has no file")
        return path

    @property
    def files(self) -> Sequence[Audio]:
        """All the audio that `read` reads."""
        return self.mixture.files if self.mixture else (self.audio,)

    @property
    def label(self) -> str:
        """What messages call the utterance."""
        return self.id if self.mixture else str(self.audio)

    def read(self) -> Mixed:
        """Return the audio at 16 kHz, and each speaker's part of it."""
        return self.mixture.render() if self.mixture else Mixed(clip := read_clip(self.audio), clip[None])

    def fault_given(self, seconds: float) -> Fault | None:
        """Return what is wrong with the utterance, once the length of its audio is known."""
        if self.fault or self.stated_seconds is None or abs(seconds - self.stated_seconds) <= DURATION_SLACK:
            return self.fault
        if seconds < self.stated_seconds:
            # A manifest in whole seconds may have rounded up.
            if self.may_be_shorter or self.stated_seconds == math.ceil(seconds):
                return None
            cut = f"{self.audio} is cut short, with {seconds:.2f} of the {self.stated_seconds:g} s in its manifest"
            return Fault(CUT_SHORT, f"{cut}; replace the file, or correct the duration")
        part = f"{self.audio} has {seconds:.2f} s and its text is for the first {self.stated_seconds:g} s"
        return Fault("longer than listed", f'{part}; add "offset": 0 to read only that part, or correct the duration')

    @property
    def voice(self) -> str:
        """The speaker. Where none is known, each utterance counts as its own."""
        return self.speaker or self.id


Reader = Callable[[], list[Utterance]]


class ReadOnce:
    """A reader that keeps what `read(*args)` lists, since training asks twice. Unlike `functools.cache`, it pickles."""

    def __init__(self, read: Callable[..., list[Utterance]], *args: object) -> None:
        self._reader, self._utterances = partial(read, *args), list[Utterance]()

    def __call__(self) -> list[Utterance]:
        self._utterances = self._utterances or self._reader()
        return self._utterances


@dataclass(frozen=True)
class Corpus:
    """A reader for each split, so that only the splits in use are listed or downloaded."""

    name: str
    train: Reader | None
    test: Reader | None
    validation: Reader | None = None
    fewest_held_out: int = 1  # speakers; a validation set of mixtures needs several

    @classmethod
    def unsplit(cls, name: str, reader: Reader) -> "Corpus":
        """Return a corpus of one set, which serves whatever the job does."""
        return cls(name, train=reader, test=reader)

    @classmethod
    def of_splits(cls, name: str, readers: Mapping[str, Reader]) -> "Corpus":
        """Return a corpus from splits with the usual names, such as `dev` or `test.clean`. One alone serves for all."""
        if len(readers) == 1:
            return cls.unsplit(name, *readers.values())
        chosen: dict[Split, Reader | None] = {}
        for split, pattern in _SPLIT_NAMES.items():
            names = [own for own in readers if re.fullmatch(pattern, own.lower())]
            names = names or [own for own in readers if split_named(own) == split]
            ask = partial(_ask_for_split, name, split, names or list(readers))
            chosen[split] = readers[names[0]] if len(names) == 1 else ask if names or split != "validation" else None
        return cls(name, chosen["train"], chosen["test"], chosen["validation"])

    @classmethod
    def pooled(cls, corpora: Sequence["Corpus"], fewest_held_out: int = 1) -> "Corpus":
        """Return the training splits of all as one corpus. One corpus alone keeps its own validation split."""
        if len(corpora) == 1:
            return replace(corpora[0], fewest_held_out=fewest_held_out)
        name = " + ".join(corpus.name for corpus in corpora)
        return cls(name, partial(_pool, corpora), None, fewest_held_out=fewest_held_out)

    @property
    def is_unsplit(self) -> bool:
        """Whether one set serves for training and testing alike."""
        return self.train is self.test

    def read(self, split: Split) -> list[Utterance]:
        """Return a split. Without a validation split of its own, the corpus holds one out of its training split."""
        listed = self.listed(split)
        if split == "test" or self.validation is not None or (split == "train" and len(listed) == 1):
            return listed
        kept, held_out = hold_out(listed, self.fewest_held_out)
        return kept if split == "train" else held_out

    def listed(self, split: Split) -> list[Utterance]:
        """Return the list that a split is taken from, before anything is held out."""
        source = "train" if split == "validation" and self.validation is None else split
        if (reader := getattr(self, source)) is None:
            raise InputError(f"{self.name} has no {source} split; give the path of the split to use")
        utterances = reader()
        if not utterances:
            raise InputError(f"{self.name} lists no utterances")
        repeated, count = Counter(utterance.id for utterance in utterances).most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.name} lists {repeated} {count} times")
        return utterances

    def read_as_validation(self) -> list[Utterance]:
        """Return all of an unsplit set, or else the validation split and never the test split."""
        return self.read("test" if self.is_unsplit else "validation")


def split_named(name: str) -> Split | None:
    """Return the split that a name such as `dev`, `test.clean` or `train_100` stands for."""
    return next((split for split, own in _SPLIT_NAMES.items() if re.match(f"({own})(?![a-z])", name.lower())), None)


def _ask_for_split(name: str, split: Split, names: Sequence[str]) -> list[Utterance]:
    raise InputError(
        f"{name} has no one {split} split among {', '.join(names)}; give that split's folder, or hf:ID:CONFIG:SPLIT"
    )


def _pool(corpora: Sequence[Corpus]) -> list[Utterance]:
    """Clips are often known by their position alone, which each corpus repeats."""
    return [
        utterance._replace(id=f"{number}/{utterance.id}") if isinstance(utterance.audio, Clip) else utterance
        for number, corpus in enumerate(corpora, start=1)
        for utterance in corpus.listed("train")
    ]


def check_apart(first: Sequence[Utterance], second: Sequence[Utterance], roles: str) -> None:
    """Refuse two sets that share a recording."""
    from mishear.datamodules.identity import shared_audio  # which imports this module

    if finding := shared_audio(first, second, roles):
        raise InputError(f"{finding}; keep each recording in one of them")


def hold_out(utterances: Sequence[Utterance], fewest_speakers: int = 1) -> tuple[list[Utterance], list[Utterance]]:
    """Split off a validation set, by speaker where there are enough of them, or else by recording.

    The choice ignores the seed, so a fine-tuned model is never validated on what its parent trained on.
    """
    if len(utterances) < 2:
        raise InputError("training needs at least 2 utterances, since one is held out for validation")
    by_speaker = len({utterance.speaker for utterance in utterances}) >= _FEWEST_SPEAKERS_TO_HOLD_ONE_OUT
    groups = [utterance.speaker for utterance in utterances] if by_speaker else _recordings(utterances)
    sizes = Counter(groups)
    wanted = min(_HELD_OUT_SHARE * len(utterances), _MOST_HELD_OUT)
    voices = {group: u.voice for group, u in zip(groups, utterances, strict=True)}
    chosen: set[str | None] = set()
    count = 0
    for group in sorted(sizes, key=derive_seed)[:-1]:
        if count >= wanted and len({voices[held] for held in chosen}) >= fewest_speakers:
            break
        if (by_speaker or sizes[group] > 1) and sizes[group] > _MAIN_SPEAKER_SHARE * len(utterances):
            continue
        chosen.add(group)
        count += sizes[group]
    pairs = list(zip(utterances, groups, strict=True))
    return [u for u, group in pairs if group not in chosen], [u for u, group in pairs if group in chosen]


def _recordings(utterances: Sequence[Utterance]) -> list[str | None]:
    """Each utterance's recording, by the id of its first part. If no recording can be spared, its own id."""
    firsts: dict[Path, str] = {}
    names = [firsts.setdefault(u.audio.path, u.id) if isinstance(u.audio, Segment) else u.id for u in utterances]
    to_spare = sum(size <= _MAIN_SPEAKER_SHARE * len(names) for size in Counter(names).values())
    return [name if to_spare > 1 else utterance.id for name, utterance in zip(names, utterances, strict=True)]
