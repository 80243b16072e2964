"""Transcripts that repeat themselves, as those of a decoder that is stuck do."""

import re

from mishear.scoring.text_rules import BASIC, TextRule

_REPEAT = re.compile(r"(.{1,300}?)\1+")
_LOOP_BYTES = 20  # "the" six times, "thank you" three times, or a short sentence twice


def repeats_itself(reference: str, hypothesis: str, rule: TextRule = BASIC) -> bool:
    """Say whether a transcript is longer than its reference, and repeats a phrase well beyond what was said."""
    if len(BASIC(hypothesis)) <= len(BASIC(reference)) or rule.same_words(reference, hypothesis):
        return False
    return _repeated_bytes(hypothesis) >= _repeated_bytes(reference) + _LOOP_BYTES


def _repeated_bytes(text: str) -> int:
    """The longest stretch that only repeats what came just before. In bytes, a Chinese character weighs as a word."""
    # The English rule would hide a loop of fillers or of numbers.
    repeats = _REPEAT.finditer(f"{BASIC(text)} ")
    return max((len(found[0][len(found[1]) :].encode(errors="replace")) for found in repeats), default=0)
