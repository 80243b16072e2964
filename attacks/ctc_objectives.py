"""The objectives with which `auto` attacks a CTC model, whose every pass also gives its transcript."""

from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import product
from typing import ClassVar, NamedTuple, Self

from torch import Tensor
from torch.nn import functional

from mishear.attacks.objectives import Gain, Untargeted, gain_with_transcripts
from mishear.core.batch import Batch
from mishear.core.signals import Signal
from mishear.models.alphabet import best_paths
from mishear.models.beam_search import BeamSearch
from mishear.models.ctc import CtcRecognizer
from mishear.models.ctc_losses import expected_letters, expected_words
from mishear.models.pipeline import Pipeline
from mishear.models.subwords import SubwordAlphabet
from mishear.models.word_odds import Labels, Window, find_windows, likeliest_rivals, log_odds_against, word_log_odds

_NATS_FOR_A_WORD = 3.0  # the CTC loss that one more word is worth at a temperature of 2
_SLACK = 3.0  # log-odds below the lowest at which it was written, at which a word counts as safely broken
_GROWTH, _HEAVIEST = 1.15, 200.0  # of a word's weight, which starts at 1
_ODDS_FOR_A_WORD, _ODDS_FOR_A_LETTER = 3.5, 1.2  # the log-odds of reference words that adding one is worth
_SHARPENING = 2  # of the log-probabilities of pieces of words
_RIVALS, _STEPS_BETWEEN_SEARCHES = 6, 8  # for each word; a search for them costs more than decoding a step

_Stream = tuple[str, int]  # an utterance's id, and one of its speakers


class _Pass(NamedTuple):
    """What the model made of each stream in one step."""

    model: CtcRecognizer
    log_probs: Tensor
    lengths: Tensor
    paths: list[list[int]]  # of its transcripts


class _CtcObjective(Untargeted):
    """The best iterate is the one whose transcript is worst."""

    needs_beam: ClassVar[bool]  # a beam search adds a third to a small model's step; without it a step reads greedily

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        model = pipeline.recognizer
        assert isinstance(model, CtcRecognizer)
        log_probs, lengths = model(pipeline.recognizer_input(signal, target_batch.sources))
        outputs = log_probs.detach()
        if model.decoder is None or not self.needs_beam:
            paths, heard = best_paths(model.alphabet.pooled(outputs), lengths), model.decode_greedily(outputs, lengths)
        else:
            paths = model.decoder.best_paths(outputs, lengths)
            heard = list(map(model.decoder.text_of, paths))
        streams = list(product(target_batch.ids, range(pipeline.streams)))
        values = self._values(_Pass(model, log_probs, lengths, paths), pipeline.flattened(target_batch.texts), streams)
        return gain_with_transcripts(values, heard, pipeline, target_batch)

    @abstractmethod
    def _values(self, now: _Pass, texts: list[str], streams: list[_Stream]) -> Tensor:
        """One for each stream."""


class CtcLoss(_CtcObjective):
    """The model's own loss, which goes for the weakest word. Above a temperature of 1, added words count too."""

    needs_beam = False

    def _values(self, now: _Pass, texts: list[str], streams: list[_Stream]) -> Tensor:
        model, log_probs, lengths, _ = now
        softened = (log_probs / self.temperature).log_softmax(dim=-1)
        losses = model.losses_from(softened, lengths, texts)
        if self.temperature == 1:
            return losses
        words = expected_words(model.alphabet, model.alphabet.pooled(softened), lengths)
        return losses + _NATS_FOR_A_WORD * (self.temperature - 1) ** 2 * words


@dataclass
class _Word:
    """A reference word that the model has written. Once it no longer does, the word keeps its last window."""

    row: int = field(init=False)
    window: Window = field(init=False)
    is_written: bool = True
    weight: float = 1.0
    lowest_odds: float = 0.0  # at which it was still written; a language model can hold it up far below even
    rivals: list[Labels] = field(default_factory=list)
    steps: int = 0  # since it was first written

    def note(self, log_odds: float) -> None:
        """A word of which the model is sure has a small gradient, so it weighs more with each step that it stands."""
        self.steps += 1
        if self.is_written:
            self.weight, self.lowest_odds = min(self.weight * _GROWTH, _HEAVIEST), min(self.lowest_odds, log_odds)


@dataclass(frozen=True)
class WordMargins(_CtcObjective):
    """A term for each reference word, which lets go once that word is broken, and a reward for added words and letters.

    The loss of a whole text would pile up on what is already wrong. A language model repairs misspellings, so behind
    one each word must lose to other words, and letters earn nothing.

    Among a thousand pieces of words, the attack could spread the probability thinly and change no transcript. So there
    the outputs are sharpened and never softened. More pieces earn nothing, since they may spell the same word.
    """

    needs_beam = True

    temperature: float = 2.5  # softens the outputs, so that frames of which the model is sure can still gain a letter
    _words: dict[_Stream, dict[int, _Word]] = field(default_factory=dict, init=False, compare=False)

    def for_one_run(self) -> Self:
        return replace(self)

    def _values(self, now: _Pass, texts: list[str], streams: list[_Stream]) -> Tensor:
        alphabet, decoder, lengths = now.model.alphabet, now.model.decoder, now.lengths
        pooled, lm_search = alphabet.pooled(now.log_probs), decoder if decoder and decoder.lm else None
        writes_pieces = isinstance(alphabet, SubwordAlphabet)
        softened = pooled if writes_pieces else (pooled / self.temperature).log_softmax(dim=-1)
        values = _ODDS_FOR_A_WORD * expected_words(alphabet, softened, lengths)
        if lm_search is None and not writes_pieces:
            values = values + _ODDS_FOR_A_LETTER * expected_letters(alphabet, softened, lengths)
        if not (words := self._followed(now, texts, streams)):
            return values
        placed = [(word.row, word.window) for word in words]
        if lm_search is None:
            sharpening = _SHARPENING if writes_pieces else 1
            log_odds = word_log_odds(alphabet, pooled * sharpening, placed) / sharpening
        else:
            log_odds = log_odds_against(alphabet, pooled, placed, _rivals(lm_search, pooled.detach().cpu(), words))
        for word, odds in zip(words, log_odds.tolist(), strict=True):
            word.note(odds)
        weights, lowest = log_odds.new_tensor([(word.weight, word.lowest_odds) for word in words]).T
        terms = weights * functional.softplus(log_odds - lowest + _SLACK)
        return values.index_add(0, lengths.new_tensor([word.row for word in words]), -terms)

    def _followed(self, now: _Pass, texts: list[str], streams: list[_Stream]) -> list[_Word]:
        words: list[_Word] = []
        for row, (path, text, stream) in enumerate(zip(now.paths, texts, streams, strict=True)):
            own = self._words.setdefault(stream, defaultdict(_Word))
            windows = find_windows(now.model.alphabet, path, text)
            for place, window in windows.items():
                own[place].window = window
            for place, word in own.items():
                word.row, word.is_written = row, place in windows
            words += own.values()
        return words


def _rivals(search: BeamSearch, log_probs: Tensor, words: list[_Word]) -> list[list[Labels]]:
    for word in words:
        if word.steps % _STEPS_BETWEEN_SEARCHES == 0:
            word.rivals = likeliest_rivals(search, log_probs[word.row], word.window, _RIVALS)
    return [word.rivals for word in words]
