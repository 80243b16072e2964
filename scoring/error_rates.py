"""Word and character error rates, summed over a whole set and divided once."""

from collections.abc import Sequence

import jiwer
from rapidfuzz.distance import LCSseq, Levenshtein

from mishear.scoring.text_rules import BASIC, TextRule

WORD_COUNTS = ("hits", "substitutions", "deletions", "insertions")


def error_rates(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule = BASIC) -> dict[str, float]:
    """Return the rates and counts that `rates_from` gives, for one set of texts."""
    return rates_from(alignment_counts(references, hypotheses, rule))


def alignment_counts(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule = BASIC) -> list[int]:
    """Return the `WORD_COUNTS` of the words, and then the same of the characters. They add up over utterances."""
    said, heard = list(map(rule, references)), list(map(rule, hypotheses))
    words = jiwer.process_words(said, heard)
    characters = jiwer.process_characters([t.replace(" ", "") for t in said], [t.replace(" ", "") for t in heard])
    return [getattr(alignment, name) for alignment in (words, characters) for name in WORD_COUNTS]


def rates_from(counts: Sequence[float]) -> dict[str, float]:
    """Return "wer", "cer", "mer", "wil" and "wip" as fractions, and the `WORD_COUNTS`, from `alignment_counts`.

    The CER ignores spaces.
    """
    hits, substitutions, deletions, insertions, *characters = counts
    said, heard = hits + substitutions + deletions, hits + substitutions + insertions
    errors = substitutions + deletions + insertions
    preserved = hits * hits / (said * heard) if hits else float(errors == 0)
    return {
        "wer": errors / max(said, 1),
        "cer": sum(characters[1:]) / max(sum(characters[:3]), 1),
        "mer": errors / max(hits + errors, 1),
        "wil": 1 - preserved,
        "wip": preserved,
        **dict(zip(WORD_COUNTS, counts, strict=False)),
    }


def word_errors(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule = BASIC) -> int:
    """Count substitutions, deletions and insertions of `rule.words`, fast enough for each step of an attack."""
    pairs = zip(references, hypotheses, strict=True)
    return sum(Levenshtein.distance(rule.words(said), rule.words(heard)) for said, heard in pairs)


def words_lost(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule = BASIC) -> int:
    """Count the reference words outside the longest common subsequence. Inserted words do not count."""
    pairs = zip(references, hypotheses, strict=True)
    kept = sum(LCSseq.similarity(rule.words(said), rule.words(heard)) for said, heard in pairs)
    return word_count(references, rule) - kept


def character_errors(references: Sequence[str], hypotheses: Sequence[str], rule: TextRule = BASIC) -> int:
    """Count the edits of characters. Spaces count, so it is zero only for the same words."""
    return sum(map(Levenshtein.distance, map(rule, references), map(rule, hypotheses)))


def word_count(texts: Sequence[str], rule: TextRule = BASIC) -> int:
    """Count the words that `word_errors` and `words_lost` compare."""
    return sum(len(rule.words(text)) for text in texts)
