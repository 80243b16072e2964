"""Word and character error rates, summed over a whole set and divided once."""

from collections.abc import Sequence

import jiwer
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torchmetrics import Metric

from mishear.core.text import normalize

WORD_COUNTS = ("hits", "substitutions", "deletions", "insertions")


class ErrorRates(Metric):
    """WER, CER, MER, WIL, WIP and the word counts, from jiwer's alignments of normalised text. CER ignores spaces."""

    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2 * len(WORD_COUNTS), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        self.counts += self.counts.new_tensor(alignment_counts(references, hypotheses))

    def compute(self) -> dict[str, float]:
        return rates_from(self.counts.tolist())


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    return rates_from(alignment_counts(references, hypotheses))


def alignment_counts(references: Sequence[str], hypotheses: Sequence[str]) -> list[int]:
    """`WORD_COUNTS`, and then the same of characters. They add up over utterances."""
    said, heard = [normalize(text) for text in references], [normalize(text) for text in hypotheses]
    words = jiwer.process_words(said, heard)
    characters = jiwer.process_characters(_without_spaces(said), _without_spaces(heard))
    return [getattr(alignment, name) for alignment in (words, characters) for name in WORD_COUNTS]


def rates_from(counts: Sequence[float]) -> dict[str, float]:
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


def word_errors(references: Sequence[str], hypotheses: Sequence[str]) -> int:
    """Of one utterance's streams. It is the count that `ErrorRates` gives, fast enough for each step of an attack."""
    pairs = zip(references, hypotheses, strict=True)
    return sum(Levenshtein.distance(normalize(said).split(), normalize(heard).split()) for said, heard in pairs)


def character_errors(references: Sequence[str], hypotheses: Sequence[str]) -> int:
    """Spaces count, so it is zero only for the same words."""
    return sum(map(Levenshtein.distance, map(normalize, references), map(normalize, hypotheses)))


def word_count(texts: Sequence[str]) -> int:
    return sum(len(normalize(text).split()) for text in texts)


def _without_spaces(texts: list[str]) -> list[str]:
    return [text.replace(" ", "") for text in texts]
