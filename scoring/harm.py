"""The one number by which an attack chooses among transcripts of the same utterance."""

from collections.abc import Sequence

from mishear.scoring.error_rates import character_errors, word_errors, words_lost
from mishear.scoring.text_rules import TextRule

_CHARACTERS_IN_A_WORD = 5


def harm(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule) -> float:
    """Return the sum of three things that a report shows, each in words: words lost, word and character errors."""
    texts = references, hypotheses, rule
    return words_lost(*texts) + word_errors(*texts) + character_errors(*texts) / _CHARACTERS_IN_A_WORD
