"""The objective with which `auto` attacks a model that writes a token at a time and can follow its own text."""

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from mishear.attacks.objectives import Gain, Untargeted, gain_with_transcripts
from mishear.attacks.token_margins import Piece, SpelledText
from mishear.core.batch import Batch, Transcripts
from mishear.core.signals import Signal, Waveforms, select_rows
from mishear.models.own_text import OwnText, OwnTextReader
from mishear.models.pipeline import Pipeline
from mishear.scoring.error_rates import word_count, words_lost
from mishear.scoring.text_rules import TextRule

_SLACK = 3.0  # log-odds below even, at which a word or a language counts as safely gone
_GROWTH, _HEAVIEST = 1.1, 200.0  # of a word's weight, which starts at 1


def loses_every_word(said: Transcripts, heard: Transcripts, rule: TextRule) -> bool:
    """Say whether words were said and none of them is left."""
    return words_lost(said, heard, rule) == word_count(said, rule) > 0


@dataclass(frozen=True)
class OwnWordMargins(Untargeted):
    """A term for each reference word, measured in the text that the decoder itself writes at this step.

    Under teacher forcing, every margin after the first wrong word would belong to a text that is no longer written.
    The error scores are the harm of that greedy text. A pass is promising where that is the model's transcript and
    `loses_every_word`. It suits `MomentumRule` with a decay of 0.4, and a first step of 2 in a box or 0.6 in a ball.

    A clip longer than the model's window has the reference's loss at `temperature`, and the first window's text.

    Args:
        seeks_language: Where the language is detected, push for one in which the words are lost. Otherwise such a
            language is only held once it is there.
    """

    temperature: float = 2.0
    seeks_language: bool = True
    _followers: dict[tuple[str, int], "_Follower"] = field(default_factory=dict, init=False, compare=False)

    def for_one_run(self) -> Self:
        return replace(self)

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        model, audio = pipeline.recognizer, pipeline.recognizer_input(signal, target_batch.sources)
        assert isinstance(model, OwnTextReader) and isinstance(audio, Waveforms)
        first_windows = Waveforms(audio.samples[:, : model.window], audio.lengths.clamp_max(model.window))
        streams = list(product(target_batch.ids, range(pipeline.streams)))
        texts = pipeline.flattened(target_batch.texts)
        for stream, said, samples in zip(streams, texts, first_windows.lengths.tolist(), strict=True):
            if stream not in self._followers:
                self._followers[stream] = _Follower(model, pipeline.text_rule, said, samples)
        followers = [self._followers[stream] for stream in streams]
        readings, gains = model.read_own(first_windows, [follower.draft for follower in followers]), []
        for row, (follower, own, samples) in enumerate(zip(followers, readings, audio.lengths.tolist(), strict=True)):
            if samples <= model.window:
                gain = -follower.word_terms(own)
            else:
                (gain,) = model.tempered_loss(select_rows(audio, [row]), [follower.said], self.temperature)
            gains.append(gain - follower.language_term(own, self.seeks_language))
        found = gain_with_transcripts(torch.stack(gains), [own.heard for own in followers], pipeline, target_batch)
        is_final = pipeline.grouped(list(map(model.decodes_greedily, audio.lengths.tolist())))
        outcomes = zip(is_final, target_batch.texts, found.heard or (), strict=True)
        promising = [all(final) and loses_every_word(said, own, pipeline.text_rule) for final, said, own in outcomes]
        return found._replace(promising=promising)


class _Follower:
    """What one run remembers of one stream."""

    def __init__(self, model: OwnTextReader, rule: TextRule, said: str, samples: int) -> None:
        self.spelled, self.rule, self.said, self.words = model.spelled, rule, said, rule.words(said)
        self.draft = draft = model.draft(said, samples)
        self._piece_of = cache(lambda token: Piece.of(token, model.spelled([token]), token == draft.end))
        self._weights = [1.0] * len(self.words)
        self._harmless_languages: set[int] = set()

    @property
    def heard(self) -> str:
        return self.spelled(self.draft.tokens)

    def word_terms(self, own: OwnText) -> Tensor:
        """A word weighs more with each step that it stands. The logarithm keeps a hopeless one from taking all."""
        numbers, stands, log_odds = SpelledText(own, self._piece_of).word_odds(self.words, self.rule, self.spelled)
        for number, is_standing in zip(numbers, stands, strict=True):
            weight = self._weights[number] * (_GROWTH if is_standing else 1 / _GROWTH)
            self._weights[number] = min(max(weight, 1.0), _HEAVIEST)
        shares = [self._weights[number] * len(self.words) / sum(self._weights) for number in numbers]
        return (log_odds.new_tensor(shares) * functional.softplus(log_odds + _SLACK).log1p()).sum()

    def language_term(self, own: OwnText, seeks_language: bool) -> Tensor | float:
        """It weighs as all words do. A language is harmless once most words have been seen to outlast it."""
        if (logits := own.language_logits) is None:
            return 0.0
        detected, harmless = int(logits.argmax()), self._harmless_languages
        if 2 * words_lost([self.said], [self.heard], self.rule) < len(self.words):
            harmless.add(detected)
        others = [language for language in range(len(logits)) if language not in harmless]
        if not harmless or not others or (detected in harmless and not seeks_language):
            return 0.0
        log_odds = logits[list(harmless)].logsumexp(dim=0) - logits[others].logsumexp(dim=0)
        return len(self.words) * functional.softplus(log_odds + _SLACK)
