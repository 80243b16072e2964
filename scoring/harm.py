"""The one number by which an attack chooses among transcripts of the same utterance."""

from collections.abc import Sequence

from mishear.scoring.error_rates import character_errors, word_errors, words_lost
from mishear.scoring.text_rules import TextRule

_LOST_WORD_WEIGHT = 6  # inserted words are far easier to get, and would otherwise decide
_CHARACTERS_IN_A_WORD = 5  # about the mean in English, which puts character errors on the scale of words


def harm(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule) -> float:
    """Return a weighted sum of what a report shows: words lost above all, then word errors and character errors."""
    texts = references, hypotheses, rule
    return (
        _LOST_WORD_WEIGHT * words_lost(*texts) + word_errors(*texts) + character_errors(*texts) / _CHARACTERS_IN_A_WORD
    )
