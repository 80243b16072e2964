"""The decoder that a CTC recogniser holds in place of greedy decoding."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.text import words_of
from mishear.models.alphabet import CtcAlphabet
from mishear.models.beam_search.arpa import read_arpa
from mishear.models.beam_search.lexicon import any_word, spellings_of, word_tree
from mishear.models.beam_search.ngrams import indifferent_model

_IMPOSSIBLE = -1e4  # a log-probability that stands for minus infinity


class BeamSearch:
    """Decodes log-probabilities (batch, frames, labels) to texts. `DecoderConfig` explains its settings."""

    def __init__(self, alphabet: CtcAlphabet, width: int, lm: str | None, lm_weight: float, word_bonus: float) -> None:
        if alphabet.space is None:
            raise InputError("beam search needs a model that spells in letters and spaces")
        self.alphabet, self.space, self.width, self.lm_weight = alphabet, alphabet.space, width, lm_weight
        self.lm = None if lm is None else Path(lm).expanduser()
        if self.lm is None:
            self._model, self._lexicon = indifferent_model(), any_word(len(alphabet.labels), alphabet.blank, self.space)
            return
        words, self._model = read_arpa(self.lm)
        if not (spellings := spellings_of(words, alphabet)):
            raise InputError(f"{self.lm} lists no word that the model can spell")
        self._spellings = set(spellings.values())
        estimates = [lm_weight * log_prob for log_prob in self._model.log_probs_after(self._model.start).tolist()]
        self._lexicon = word_tree(spellings, self.space, estimates, word_bonus)

    def __call__(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return list(map(self.text_of, self.best_paths(log_probs, lengths)))

    def best_paths(self, log_probs: Tensor, lengths: Tensor) -> list[list[int]]:
        """Return, for each utterance, the label that its best text has in each frame."""
        pooled = self.alphabet.pooled(log_probs).cpu()  # as the lexicon's words are spelled
        clips = (frames[:length] for frames, length in zip(pooled, lengths.tolist(), strict=True))
        return [next(self.paths(frames), []) for frames in clips]

    def paths(self, frames: Tensor) -> Iterator[list[int]]:
        """Yield the beam's paths through pooled log-probabilities (frames, labels) on the CPU, the best first."""
        from mishear.models.beam_search.kernels import search  # only here, since Numba is slow to import

        blank, space = self.alphabet.blank, self.space
        # A word counts only once a space follows it, and not every model writes one at the end.
        closed = np.full((len(frames) + 1, len(self.alphabet.labels)), _IMPOSSIBLE, np.float32)
        closed[:-1], closed[-1, space] = frames.detach().float().nan_to_num(_IMPOSSIBLE, 0, _IMPOSSIBLE).numpy(), 0
        for path in search(closed, blank, space, self.width, self._lexicon, self._model, self.lm_weight):
            # If the whole beam ends inside words that are not yet the language model's, those are left out.
            written = len(path) - path[::-1].index(space) if space in path else 0
            yield (path[:written] + [blank] * (len(path) - written))[:-1]

    def text_of(self, path: list[int]) -> str:
        """Return what one of its paths writes."""
        return " ".join("".join(self.alphabet.labels[label] for label in self.alphabet.collapsed(path)).split())

    def check_target(self, text: str) -> None:
        """Raise InputError if the text has a word that the language model lacks."""
        for word in words_of(text) if self.lm is not None else ():
            if tuple(self.alphabet.encode(word)) not in self._spellings:
                spelled = self.alphabet.spell(word)
                raise InputError(f"{self.lm} lacks the word {spelled}, so no audio decodes to the target")
