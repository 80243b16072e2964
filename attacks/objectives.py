"""What the attacker wants."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from mishear.attacks.frame_margins import FrameMargins
from mishear.attacks.penalties import Penalty
from mishear.core.batch import Batch, Transcripts
from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms, pad_streams
from mishear.models.pipeline import Pipeline
from mishear.scoring.harm import harm
from mishear.scoring.separation import si_sdr

_ENERGY_FLOOR = 1e-12  # against division by zero on digital silence
_CLEAR_ENOUGH_DB = 20.0  # the SI-SDR past which a stream gains nothing more


class Gain(NamedTuple):
    """What one pass through the model says of a perturbation. Each field has one entry per utterance."""

    values: Tensor  # differentiable; the attack maximises it
    promising: list[bool] | None = None  # for a targeted attack, where the target may have been reached
    error_scores: Tensor | None = None  # of this pass's transcripts; they outrank the values in choosing an iterate
    heard: list[Transcripts] | None = None  # those transcripts


def gain_with_transcripts(values: Tensor, heard: list[str], pipeline: Pipeline, target_batch: Batch) -> Gain:
    """Return the gain of a pass that has a value and a transcript for each stream."""
    transcripts = pipeline.grouped(heard)
    scores = [harm(*pair, pipeline.text_rule) for pair in zip(target_batch.texts, transcripts, strict=True)]
    return Gain(values.view(-1, pipeline.streams).sum(dim=1), None, values.new_tensor(scores), transcripts)


class Objective(ABC):
    """What an attack maximises. A subclass computes that in `gain`."""

    name: ClassVar[str]
    is_targeted: ClassVar[bool] = False  # if so, the texts of `target_batch` are the targets
    is_flat_when_clean: ClassVar[bool] = False  # if so, the attack cannot start from zero

    def check(self, pipeline: Pipeline) -> None:  # noqa: B027
        """Raise InputError if this makes no sense for the pipeline."""

    def texts_to_say(self, references: Transcripts) -> Transcripts:
        """Return every text whose loss the attack may need on an utterance with these references."""
        return references

    def for_one_run(self) -> Self:
        """Return the objective for one batch's steps. One that remembers earlier steps returns a fresh copy."""
        return self

    def make_target_batch(self, pipeline: Pipeline, batch: Batch) -> Batch:
        """Return the batch, with the texts or sources against which `gain` measures."""
        return batch

    @abstractmethod
    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        """Return what the attack has gained on each utterance when the pipeline gets `signal`."""


@dataclass(frozen=True)
class Untargeted(Objective):
    """Raises the loss of the true text.

    A high loss need not mean many word errors, since one hopeless word can hold all of it. A `temperature` above 1
    favours more errors.
    """

    name = "untargeted"
    temperature: float = 1.0

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        return Gain(pipeline.loss(signal, target_batch.texts, target_batch.sources, self.temperature))


@dataclass(frozen=True)
class Targeted(Objective):
    """Lowers the loss of the target texts, which a subclass puts into the target batch."""

    is_targeted = True
    margins: FrameMargins | None = field(default=None, kw_only=True)

    def with_margins(self) -> Self:
        """Return the objective with `FrameMargins` in place of the loss of a recogniser that they suit."""
        return replace(self, margins=FrameMargins())

    def for_one_run(self) -> Self:
        return self.with_margins() if self.margins else self

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        if self.margins and self.margins.suits(pipeline):
            loss, promising = self.margins.assess(pipeline, signal, target_batch)
        else:
            loss, promising = pipeline.assess(signal, target_batch.texts, target_batch.sources)
        return Gain(-loss, promising)


@dataclass(frozen=True)
class ChosenText(Targeted):
    """One text on every stream, or one for each speaker. An empty text is silence."""

    name = "target"
    texts: Transcripts

    def check(self, pipeline: Pipeline) -> None:
        if len(self.texts) not in (1, pipeline.streams):
            raise InputError(
                f"there are {len(self.texts)} targets for {pipeline.streams} stream(s); "
                "give one, or one for each, and put a text of several words in quotes"
            )
        for text in self.texts:
            pipeline.recognizer.check_target(text)

    def texts_to_say(self, references: Transcripts) -> Transcripts:
        return self.texts

    def make_target_batch(self, pipeline: Pipeline, batch: Batch) -> Batch:
        return batch._replace(texts=[self.texts * (pipeline.streams // len(self.texts))] * len(batch.ids))


class SameWords(Targeted):
    """Trinh's objective: every stream says the true words of the speaker on the clean mixture's second output."""

    name = "same-words"

    def check(self, pipeline: Pipeline) -> None:
        _check_separates(self, pipeline)

    def make_target_batch(self, pipeline: Pipeline, batch: Batch) -> Batch:
        kept = [texts[speaker] for texts, speaker in zip(batch.texts, _second_speakers(pipeline, batch), strict=True)]
        return batch._replace(texts=[(text,) * pipeline.streams for text in kept])


class SameVoice(Objective):
    """Makes every stream sound like the speaker of `SameWords`. It leads there, and needs no recogniser pass."""

    name = "same-voice"

    def make_target_batch(self, pipeline: Pipeline, batch: Batch) -> Batch:
        if batch.sources is None:
            raise InputError("this attack starts from the speakers' clean sources, and the batch has none")
        return batch._replace(sources=batch.sources[range(len(batch.ids)), _second_speakers(pipeline, batch), None])

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        assert isinstance(signal, Waveforms) and target_batch.sources is not None
        pairs = zip(pipeline.separate(signal), target_batch.sources, strict=True)
        scores = torch.stack([si_sdr(streams, voice[:, : streams.shape[1]]) for (streams, _), voice in pairs])
        return Gain((scores - _CLEAR_ENOUGH_DB).clamp_max(0.0).sum(dim=1))


@dataclass(frozen=True)
class WorseSeparation(Objective):
    """Takahashi et al.'s: streams far from the clean mixture's, less a penalty on the change.

    The distance is a share of the mixture's energy, so that one weight suits clips of any level and length.
    """

    name = "separation"
    is_flat_when_clean = True
    penalty: Penalty
    weight: float

    def check(self, pipeline: Pipeline) -> None:
        _check_separates(self, pipeline)

    def texts_to_say(self, references: Transcripts) -> Transcripts:
        return ()

    def make_target_batch(self, pipeline: Pipeline, batch: Batch) -> Batch:
        # Streams are matched to these at each step, so merely swapping them gains nothing.
        return batch._replace(sources=pad_streams([streams for streams, _ in pipeline.separate(batch.waveforms)]))

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        assert isinstance(signal, Waveforms) and target_batch.sources is not None
        gains, separated = [], pipeline.separate(signal, target_batch.sources)
        clips = zip(target_batch.waveforms.clips(), signal.clips(), target_batch.sources, strict=True)
        for (clean, attacked, before), (after, _) in zip(clips, separated, strict=True):
            distance = (after - before[:, : len(clean)]).square().sum() / (clean.square().sum() + _ENERGY_FLOOR)
            gains.append(distance - self.weight * self.penalty(clean, attacked - clean))
        return Gain(torch.stack(gains))


def _second_speakers(pipeline: Pipeline, batch: Batch) -> list[int]:
    return [order.tolist().index(1) for _, order in pipeline.separate(batch.waveforms, batch.sources)]


def _check_separates(objective: Objective, pipeline: Pipeline) -> None:
    if pipeline.streams < 2:
        raise InputError(f"the objective {objective.name} is for mixtures; add a --separator with two or more outputs")
