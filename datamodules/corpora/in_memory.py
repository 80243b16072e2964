"""Audio that a Python program hands over. Nothing of it is written to disk."""

import os
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from mishear.core.audio import Recording, as_16_bit, as_recording
from mishear.core.errors import InputError
from mishear.datamodules.clips import Audio, StoredClip
from mishear.datamodules.corpus import Corpus, ReadOnce, Utterance
from mishear.datamodules.manifests.entries import Entry, to_utterances
from mishear.datamodules.mixing.mixture import StoredMixture


class Pairs(Protocol):
    """A list or a map-style Dataset of (audio, text)."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class _Item(StoredClip):
    def __init__(self, name: str, pairs: Pairs, index: int = 0) -> None:
        super().__init__(name)
        self.pairs, self.index = pairs, index

    def decode(self) -> Recording:
        audio = self.pairs[self.index][0]
        samples, *rate = audio if isinstance(audio, tuple | list) and len(audio) == 2 else (audio,)
        # torchaudio loads a mono file as (1, samples).
        return as_recording(samples[0] if getattr(samples, "shape", ())[:-1] == (1,) else samples, *rate)


def is_pair(item: object) -> bool:
    """Say whether `item` has the form (audio, text)."""
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], str)


def open_pairs(pairs: Pairs) -> Corpus:
    """Return a sequence of (audio, text) as a corpus. Samples have their position as their id, and files their stem."""
    return Corpus.unsplit(f"the given {type(pairs).__name__}", ReadOnce(_read, pairs))


def one_recording(name: str, audio: Path | Tensor, texts: tuple[str, ...], sources: Tensor | None = None) -> Corpus:
    """Return a corpus of one utterance.

    Args:
        name: The utterance's id.
        audio: A file, or mono samples at 16 kHz.
        texts: What each speaker says.
        sources: The speakers apart, as (speakers, time), which makes the utterance a mixture.
    """
    own: Audio = audio if isinstance(audio, Path) else _Item(name, [(audio,)])
    mixture = None
    if sources is not None:  # a separator's outputs may pass full scale
        streams = enumerate(as_16_bit(sources.detach().float().cpu()), start=1)
        mixture = StoredMixture(own, [_Item(f"speaker {n} of {name}", [(stream,)]) for n, stream in streams])
    return Corpus.unsplit(str(own), [Utterance(name, own, texts, mixture=mixture)].copy)


def _read(pairs: Pairs) -> list[Utterance]:
    entries = []
    for index in range(len(pairs)):
        if not is_pair(item := pairs[index]):
            found = f"({', '.join(type(part).__name__ for part in item)})" if isinstance(item, tuple | list) else None
            raise InputError(f"item {index} of the data must be (audio, text), not {found or type(item).__name__}")
        audio, text = item
        if isinstance(audio, str | os.PathLike):
            entries.append(Entry(Path(audio).expanduser(), text))
        else:
            entries.append(Entry(_Item(f"item {index} of the data", pairs, index), text, id=str(index)))
    return to_utterances(entries)
