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
    words: Tensor
    characters: Tensor

    def __init__(self, across_processes: bool = True) -> None:
        super().__init__(sync_on_compute=across_processes)
        self.add_state("words", torch.zeros(4, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("characters", torch.zeros(4, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        said, heard = [normalize(text) for text in references], [normalize(text) for text in hypotheses]
        self.words += self._counts(jiwer.process_words(said, heard))
        self.characters += self._counts(jiwer.process_characters(_without_spaces(said), _without_spaces(heard)))

    def compute(self) -> dict[str, float]:
        hits, substitutions, deletions, insertions = self.words.tolist()
        said, heard = hits + substitutions + deletions, hits + substitutions + insertions
        errors = substitutions + deletions + insertions
        preserved = hits * hits / (said * heard) if hits else float(errors == 0)
        return {
            "wer": errors / max(said, 1),
            "cer": int(self.characters[1:].sum()) / max(int(self.characters[:3].sum()), 1),
            "mer": errors / max(hits + errors, 1),
            "wil": 1 - preserved,
            "wip": preserved,
            **dict(zip(WORD_COUNTS, self.words.tolist(), strict=True)),
        }

    def _counts(self, alignment: jiwer.WordOutput | jiwer.CharacterOutput) -> Tensor:
        counts = [getattr(alignment, name) for name in WORD_COUNTS]
        return torch.tensor(counts, device=self.words.device)


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    metric = ErrorRates(across_processes=False)
    metric.update(references, hypotheses)
    return metric.compute()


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
