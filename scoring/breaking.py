"""When an utterance counts as broken."""

from collections.abc import Sequence

from mishear.scoring.error_rates import word_count, words_lost
from mishear.scoring.text_rules import TextRule


def is_broken(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule) -> bool:
    """Say whether at least half of the words are lost."""
    return 2 * words_lost(references, hypotheses, rule) >= word_count(references, rule)
