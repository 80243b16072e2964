"""The DataModule of audio without transcripts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from mishear.core.batch import Batch
from mishear.core.progress import tracked
from mishear.core.seeding import derive_seed
from mishear.core.settings import validated
from mishear.core.signals import SAMPLE_RATE
from mishear.core.signatures import Signatures, signature
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import FixedBatches, LoaderConfig
from mishear.datamodules.catalog import Data, open_corpus
from mishear.datamodules.clips import Audio, Clip, Content
from mishear.datamodules.corpus import Corpus, Fault, Reader, ReadOnce, Utterance, no_transcript
from mishear.datamodules.identity import readable
from mishear.datamodules.index import measure
from mishear.datamodules.mixing.fresh_mixtures import EpochSteps
from mishear.datamodules.segments import Segment
from mishear.datamodules.speech import SpeechDataModule
from mishear.datamodules.windows import FreshWindows, WindowsConfig
from mishear.run_files.roster import signatures_of

_PART_SHARES = (0.8, 0.12, 0.4, 0.18)  # of a window, in turn, so that a long recording gives short clips too
_SHORTEST_PART = 0.1  # of a window; a shorter rest stays with the part before it
_GPU_DECODING_BATCHES = 16  # decoding keeps no activations, and a GPU takes as long for few clips as for many


class UnlabelledDataModule(SpeechDataModule):
    """Serves any audio to `UnlabelledTraining`. Training packs fresh windows at each step; validation takes clips.

    Recordings that are longer than a window are cut into parts, and any transcripts are ignored.

    Args:
        data: A recording, a folder of them whose subfolders count as speakers, or what `SpeechDataModule` takes.
        loader: How validation is batched, by default in as many clips as a step has windows; and the workers.
        augmentation: Random changes to each clip of a window.
        windows: How training windows are made.
        selection: The other keywords of `SpeechDataModule`, such as `validation`, `limit` and `seed`.
    """

    def __init__(
        self,
        data: Data,
        loader: LoaderConfig | None = None,
        augmentation: AugmentationConfig | None = None,
        *,
        windows: WindowsConfig | None = None,
        **selection: Any,
    ) -> None:
        super().__init__(data, loader, augmentation, **selection)
        self.windows = validated(WindowsConfig, windows or {})
        # To Whisper each clip is a whole window, so more of them would need more memory than a training step.
        self.loader = replace(self.loader, batch_size=self.loader.batch_size or self.windows.batch_size)
        self.transcripts: dict[str, str] = {}  # the teacher's, by id
        self._wholes: dict[Audio, Utterance] = {}  # by each part that was cut from one

    def training_recordings(self) -> Signatures:
        """A long recording counts as heard if a part of it is, since an evaluation would take it whole."""
        wholes = {self._wholes[part.audio] for part in self.training_speech.utterances if part.audio in self._wholes}
        return super().training_recordings() | signatures_of(readable(list(wholes)))

    def untranscribed(self) -> Iterator[Batch]:
        """Yield this process's share of the training clips that `transcripts` lacks, without augmentation."""
        speech = self.training_speech.without_augmentation()
        size = self.windows.batch_size * (_GPU_DECODING_BATCHES if self._is_on_gpu else 1)
        known = {index for index, utterance in enumerate(speech.utterances) if utterance.id in self.transcripts}
        keys = FixedBatches(speech.seconds, LoaderConfig(size, size * self.windows.seconds), self.shard, known)
        yield from tracked(self._loaded(speech, keys), "transcribing", len(keys), "batches")

    def train_dataloader(self) -> DataLoader[Batch]:
        speech = self.training_speech
        windows = FreshWindows(speech, self.transcripts, self.windows, self.augmentation or AugmentationConfig())
        steps = self.windows.steps_for(sum(speech.seconds), self.shard.processes)
        return self._loaded(windows, EpochSteps(steps, self.shard, self.start))

    def _open(self, data: Data) -> Corpus:
        corpus = open_corpus(data, needs_texts=False)
        readers = corpus.train, corpus.test, corpus.validation
        # One set stays one.
        cut = {read: ReadOnce(_in_parts, read, self.windows.seconds, self._wholes) for read in readers if read}
        train, test, validation = (read and cut[read] for read in readers)
        return replace(corpus, train=train, test=test, validation=validation)


def _in_parts(read: Reader, window: float, wholes: dict[Audio, Utterance]) -> list[Utterance]:
    """`wholes` gains the utterance of each part."""
    excused, utterances, found = no_transcript("").reason, read(), []
    for listed, seconds in zip(utterances, measure(utterances), strict=True):
        fault = None if listed.fault and listed.fault.reason == excused else listed.fault
        whole = listed._replace(texts=("",), fault=fault, stated_seconds=None)
        if isinstance(seconds, Fault) or seconds <= window or whole.mixture or fault:
            found.append(whole)
        else:
            for start, end in _spans(seconds, window):
                part = _part(whole.audio, start, end)
                wholes[part] = whole
                found.append(whole._replace(id=f"{whole.id}@{start:.10g}", audio=part))
    return found


def _spans(seconds: float, window: float) -> Iterator[tuple[float, float]]:
    start = 0.0
    for share in cycle(_PART_SHARES):
        end = round(start + share * window, 2)
        if seconds - end < _SHORTEST_PART * window:
            yield start, seconds
            return
        yield start, end
        start = end


def _part(audio: Audio, start: float, end: float) -> Clip:
    if isinstance(audio, Path):
        return Segment(audio, start, end)
    if isinstance(audio, Segment):
        return Segment(audio.path, audio.start + start, audio.start + end, audio.channels)
    return _Excerpt(audio, start, end)


@dataclass(frozen=True)
class _Excerpt(Clip):
    """A part of audio that is no file."""

    whole: Clip
    start: float
    end: float

    def __str__(self) -> str:
        return f"{self.whole} from {self.start:.10g} s"

    def read(self) -> Tensor:
        return self.whole.read()[round(self.start * SAMPLE_RATE) : round(self.end * SAMPLE_RATE)]

    def content(self) -> Content:
        clip = self.read()
        return Content(len(clip) / SAMPLE_RATE, derive_seed(self.whole.content().checksum, self.start), signature(clip))
