"""How the recognisers of a run turn audio into text."""

import logging
import re
from dataclasses import dataclass

from mishear.core.errors import Bounded, InputError, as_input_error, bounded
from mishear.models.beam_search import BeamSearch
from mishear.models.ctc import CtcRecognizer
from mishear.models.recognizer import Recognizer

_WIDTH_WITH_LM = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Bounded):
    """With neither a beam nor a language model, each recogniser decodes in its own way. A CTC model's is greedy.

    Args:
        beam: The beam's width; 1 is greedy. If unset, the model's own, or 50 with a language model.
        lm: A word n-gram model in ARPA format, for the beam.
        lm_weight: The weight of its log-probability.
        word_bonus: Added for each of its words.
    """

    beam: int | None = bounded(None, at_least=1, at_most=10_000)
    lm: str | None = None
    lm_weight: float = bounded(0.5, at_least=0)
    word_bonus: float = bounded(1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lm is None and (self.lm_weight, self.word_bonus) != (DecoderConfig.lm_weight, DecoderConfig.word_bonus):
            raise InputError("--lm_weight and --word_bonus need --lm")

    @property
    def width(self) -> int:
        return self.beam or _WIDTH_WITH_LM

    def label(self, recognizer: Recognizer) -> str | None:
        """Return what a result row says of the decoding."""
        if self.lm is not None:
            return f"beam {self.width}, {self.lm} at {self.lm_weight:g}, word bonus {self.word_bonus:g}"
        search = None if self.beam is None else f"beam {self.beam}"
        return f"{search or 'greedy'}, without its own language model" if recognizer.has_unused_lm else search

    def attach(self, name: str, recognizer: Recognizer, language: str | None = None) -> Recognizer:
        """Return a recogniser that shares the weights, and decodes in this way and in this language."""
        if recognizer.has_unused_lm and self.lm is None:
            log.warning("%s comes with a language model, which is not used. --lm takes one in ARPA format.", name)
        with as_input_error(lambda error: f"{name}: {error}", InputError):
            return self._searching(recognizer if language is None else recognizer.in_language(language))

    def _searching(self, recognizer: Recognizer) -> Recognizer:
        if self.beam is None and self.lm is None:
            return recognizer
        if not isinstance(recognizer, CtcRecognizer):
            if self.lm is not None:
                raise InputError("--lm is for CTC models, which this is not")
            return recognizer.with_beam(self.width)
        if self.width == 1 and self.lm is None:
            return recognizer.with_decoder(None)
        return recognizer.with_decoder(
            BeamSearch(recognizer.alphabet, self.width, self.lm, self.lm_weight, self.word_bonus)
        )


def language_code(given: str | None) -> str | None:
    """Return the code in what a user typed: "de" for DE, de-AT or de_DE."""
    if given is None:
        return None
    if not (found := re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)*", given.strip().lower())):
        raise InputError(f"--language takes a code such as en or de, not {given!r}")
    return found[1]
