"""The system that an attack sees: defences, then an optional separator, then a recogniser."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mishear.core.audio import as_16_bit, straight_through
from mishear.core.batch import Transcripts
from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms, pad_streams
from mishear.core.stft import Stft
from mishear.defenses.transform import Transform
from mishear.defenses.voting import vote
from mishear.models.ctc import CtcRecognizer
from mishear.models.decoding import language_code
from mishear.models.modes import frozen, full_precision
from mishear.models.recognizer import Assessment, Recognizer
from mishear.models.separator import Separator
from mishear.scoring.rule_choice import choose_rule, is_english
from mishear.scoring.separation import best_order
from mishear.scoring.text_rules import BASIC, TextRule


class Pipeline(nn.Module):
    """Defences, an optional separator and a recogniser, as one differentiable model.

    Given a batch's `sources`, every call matches the streams to them anew, so texts are in the speakers' order.

    Without them, texts are in the separator's order.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        separator: Separator | None = None,
        defenses: Sequence[Transform] = (),
        text_rule: TextRule = BASIC,
    ) -> None:
        super().__init__()
        self.recognizer = recognizer
        self.separator = separator
        self.defenses = tuple(defenses)
        self.text_rule = text_rule  # by which attacks and scores count errors

    @property
    def streams(self) -> int:
        """The number of transcripts for each utterance: one for each of the separator's outputs, or one."""
        return 1 if self.separator is None else self.separator.streams

    @property
    def stft(self) -> Stft | None:
        """The transform whose magnitudes this pipeline takes in place of audio, if there is one."""
        return None if self.separator is not None or self.defenses else self.recognizer.stft

    def useful_batch_seconds(self, device: torch.device) -> float:
        """Return the audio in a batch beyond which the device gains nothing more. It is 0 if clips run one by one."""
        is_cpu = device.type == "cpu"
        if (is_cpu and self.separator is not None) or not self.recognizer.gains_from_batches:  # which may run a trial
            return 0.0
        return self.recognizer.cpu_batch_seconds if is_cpu else math.inf

    @property
    def is_random(self) -> bool:
        """Whether any of the defences draws random numbers."""
        return any(defense.is_random for defense in self.defenses)

    def for_one_attack(self) -> "Pipeline":
        """Return the pipeline with `Recognizer.for_one_attack`."""
        return Pipeline(self.recognizer.for_one_attack(), self.separator, self.defenses, self.text_rule)

    def undefended(self) -> "Pipeline":
        """Return a pipeline with the same models and no defences."""
        return self._defended_by(())

    def behind(self, channel: Transform) -> "Pipeline":
        """Return this pipeline with a channel, such as a room or a codec, before its defences."""
        return self._defended_by([channel, *self.defenses])

    def redrawn(self, *salt: object) -> "Pipeline":
        """Return this pipeline with other random draws, which follow from `salt`."""
        if not self.is_random:
            return self
        return self._defended_by([defense.redrawn(*salt) for defense in self.defenses])

    def loss(
        self, signal: Signal, texts: Sequence[Transcripts], sources: Tensor | None = None, temperature: float = 1.0
    ) -> Tensor:
        """Return each utterance's loss, summed over its streams. `Recognizer.tempered_loss` explains `temperature`."""
        model, inputs = self.recognizer, (self.recognizer_input(signal, sources), self.flattened(texts))
        losses = model.loss(*inputs) if temperature == 1 else model.tempered_loss(*inputs, temperature)
        return losses.view(-1, self.streams).sum(dim=1)

    def assess(self, signal: Signal, texts: Sequence[Transcripts], sources: Tensor | None = None) -> Assessment:
        """Return each utterance's loss, and whether all its streams may well say their texts."""
        return self.over_streams(self.recognizer.assess(self.recognizer_input(signal, sources), self.flattened(texts)))

    def over_streams(self, assessment: Assessment) -> Assessment:
        """Return an assessment of each utterance, from one of each stream."""
        losses, promising = assessment
        return Assessment(losses.view(-1, self.streams).sum(dim=1), list(map(all, self.grouped(promising))))

    def transcribe(self, signal: Signal, sources: Tensor | None = None) -> list[Transcripts]:
        """Return each utterance's texts, one for each stream.

        It runs in float32 whatever the caller's precision, so that every transcript is that of the model itself.
        """
        votes = max((defense.votes for defense in self.defenses), default=1)
        with torch.no_grad(), frozen(self, signal.lengths.device), full_precision(signal.lengths.device):
            if votes > 1 and self.separator is not None and sources is None:  # outputs may swap from draw to draw
                assert isinstance(signal, Waveforms)
                sources = pad_streams([streams for streams, _ in self.separate(signal)])
            voters = [self, *(self.redrawn("vote", number) for number in range(1, votes))]
            ballots = [self.recognizer.transcribe(voter.recognizer_input(signal, sources)) for voter in voters]
        return self.grouped([vote(texts) for texts in zip(*ballots, strict=True)])

    def separate(self, audio: Waveforms, sources: Tensor | None = None) -> list[tuple[Tensor, Tensor]]:
        """Return each clip's streams (streams, time), and which of the separator's outputs each one is."""
        assert self.separator is not None
        separated = []
        for row, clip in enumerate(self._defended(audio).clips()):
            streams = self.separator.separate(clip)
            # Rounded as `mishear separate` would save them, so that those files give the same texts.
            streams = straight_through(as_16_bit(streams.detach()), streams)
            order = torch.arange(self.streams) if sources is None else best_order(streams, sources[row, :, : len(clip)])
            separated.append((streams[order], order))
        return separated

    def _defended_by(self, defenses: Sequence[Transform]) -> "Pipeline":
        return Pipeline(self.recognizer, self.separator, defenses, self.text_rule)

    def recognizer_input(self, signal: Signal, sources: Tensor | None) -> Signal:
        """Return what the recogniser gets: each utterance's streams in turn, after the defences."""
        if not isinstance(signal, Waveforms):
            if self.stft is None:
                raise InputError("this pipeline takes audio, not spectrograms")
            return signal
        if self.separator is None:
            return self._defended(signal)
        return Waveforms.from_clips([stream for streams, _ in self.separate(signal, sources) for stream in streams])

    def _defended(self, audio: Waveforms) -> Waveforms:
        for defense in self.defenses:
            audio = defense(audio)
        return audio

    def flattened(self, texts: Sequence[Transcripts]) -> list[str]:
        """Return the texts of all utterances as one list, in the order of `recognizer_input`."""
        if any(len(transcripts) != self.streams for transcripts in texts):
            raise InputError(f"this pipeline needs {self.streams} transcript(s) for each utterance")
        return [text for transcripts in texts for text in transcripts]

    def grouped[T](self, values: list[T]) -> list[tuple[T, ...]]:
        """Undo `flattened`: return a tuple for each utterance, from a value for each stream."""
        return [tuple(values[start : start + self.streams]) for start in range(0, len(values), self.streams)]


def text_rule_for(
    pipelines: Sequence[Pipeline], references: Sequence[str], normalizer: str = "auto", language: str | None = None
) -> TextRule:
    """Return the one rule that the options, the models and the references call for."""
    # A reference may be a model's own transcript, which knows its language.
    languages = [p.recognizer.language for p in pipelines] + [getattr(text, "language", None) for text in references]
    language = language_code(language) or next((code for code in languages if not is_english(code)), None)
    return choose_rule(normalizer, references, any(p.recognizer.writes_prose for p in pipelines), language)


def apply_text_rule(pipelines: Sequence[Pipeline], rule: TextRule) -> None:
    """Make the pipelines count errors by `rule`."""
    for pipeline in pipelines:
        pipeline.text_rule, model = rule, pipeline.recognizer
        # Labels must read numerals as the rule does. A decoder such as Whisper's stays as the user set it.
        if isinstance(model, CtcRecognizer) and model.language is None and not is_english(rule.language):
            pipeline.recognizer = model.in_language(str(rule.language))
