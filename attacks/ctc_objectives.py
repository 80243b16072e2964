"""The objectives with which `auto` attacks a CTC model, whose every pass also gives its transcript."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

from torch import Tensor
from torch.nn import functional

from mishear.attacks.objectives import Gain, Untargeted
from mishear.core.batch import Batch
from mishear.core.signals import Signal
from mishear.models.ctc import CtcRecognizer
from mishear.models.ctc_losses import expected_letters, expected_words
from mishear.models.pipeline import Pipeline
from mishear.models.word_odds import Windows, update_windows, word_log_odds
from mishear.scoring.harm import harm

_NATS_FOR_A_WORD = 3.0  # the CTC loss that one more word is worth at a temperature of 2
_SLACK = 3.0  # log-odds below even, at which a word counts as safely broken
_GROWTH, _HEAVIEST = 1.15, 200.0  # of a word's weight, which starts at 1
_ODDS_FOR_A_WORD, _ODDS_FOR_A_LETTER = 3.5, 1.2  # the log-odds of reference words that adding one is worth

_Stream = tuple[str, int]  # an utterance's id, and one of its speakers


class _CtcObjective(Untargeted):
    """The best iterate is the one whose transcript is worst."""

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        model = pipeline.recognizer
        assert isinstance(model, CtcRecognizer)
        log_probs, lengths = model(pipeline.recognizer_input(signal, target_batch.sources))
        streams = list(product(target_batch.ids, range(pipeline.streams)))
        values = self._values(model, log_probs, lengths, pipeline.flattened(target_batch.texts), streams)
        pairs = zip(target_batch.texts, pipeline.grouped(model.decode(log_probs, lengths)), strict=True)
        error_scores = values.new_tensor([harm(said, heard, pipeline.text_rule) for said, heard in pairs])
        return Gain(values.view(-1, pipeline.streams).sum(dim=1), error_scores=error_scores)

    @abstractmethod
    def _values(
        self, model: CtcRecognizer, log_probs: Tensor, lengths: Tensor, texts: list[str], streams: list[_Stream]
    ) -> Tensor:
        """One for each stream."""


class CtcLoss(_CtcObjective):
    """The model's own loss, which goes for the weakest word. Above a temperature of 1, added words count too."""

    def _values(
        self, model: CtcRecognizer, log_probs: Tensor, lengths: Tensor, texts: list[str], streams: list[_Stream]
    ) -> Tensor:
        softened = (log_probs / self.temperature).log_softmax(dim=-1)
        losses = model.losses_from(softened, lengths, texts)
        if self.temperature == 1:
            return losses
        words = expected_words(model.alphabet, model.alphabet.pooled(softened), lengths)
        return losses + _NATS_FOR_A_WORD * (self.temperature - 1) ** 2 * words


@dataclass(frozen=True)
class WordMargins(_CtcObjective):
    """A term for each reference word, which lets go once that word is broken, and a reward for added words and letters.

    The loss of a whole text would pile up on what is already wrong.
    """

    temperature: float = 2.5  # softens the outputs, so that frames of which the model is sure can still gain a letter
    _windows: dict[_Stream, Windows] = field(default_factory=dict, init=False, compare=False)
    _weights: dict[tuple[_Stream, int], float] = field(default_factory=dict, init=False, compare=False)

    def for_one_run(self) -> Self:
        return replace(self)

    def _values(
        self, model: CtcRecognizer, log_probs: Tensor, lengths: Tensor, texts: list[str], streams: list[_Stream]
    ) -> Tensor:
        alphabet, pooled = model.alphabet, model.alphabet.pooled(log_probs)
        windows = [self._windows.setdefault(stream, {}) for stream in streams]
        update_windows(alphabet, pooled.detach(), lengths, texts, windows)
        log_odds, rows = word_log_odds(alphabet, pooled, windows)
        listed = [(stream, place) for stream, own in zip(streams, windows, strict=True) for place in own]
        terms = self._grown_weights(listed, log_odds) * functional.softplus(log_odds + _SLACK)
        standing = log_odds.new_zeros(len(windows)).index_add(0, rows, terms)
        softened = (pooled / self.temperature).log_softmax(dim=-1)
        words, letters = (count(alphabet, softened, lengths) for count in (expected_words, expected_letters))
        return _ODDS_FOR_A_WORD * words + _ODDS_FOR_A_LETTER * letters - standing

    def _grown_weights(self, words: list[tuple[_Stream, int]], log_odds: Tensor) -> Tensor:
        """A word of which the model is sure has a small gradient, so it weighs more with each step that it stands."""
        for word, is_unbroken in zip(words, (log_odds > 0).tolist(), strict=True):
            self._weights[word] = min(self._weights.get(word, 1.0) * _GROWTH**is_unbroken, _HEAVIEST)
        return log_odds.new_tensor([self._weights[word] for word in words])
