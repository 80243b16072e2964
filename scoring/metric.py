"""The error rates as a torchmetrics `Metric`. It stands apart because importing torchmetrics takes seconds."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from mishear.scoring.error_rates import WORD_COUNTS, alignment_counts, rates_from
from mishear.scoring.text_rules import BASIC, TextRule


class ErrorRates(Metric):
    """WER, CER, MER, WIL, WIP and the word counts, from jiwer's alignments of normalised text. CER ignores spaces."""

    full_state_update = False
    counts: Tensor

    def __init__(self, rule: TextRule = BASIC) -> None:
        super().__init__()
        self.rule = rule
        self.add_state("counts", torch.zeros(2 * len(WORD_COUNTS), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        """Add the counts of some transcripts, each against its reference."""
        self.counts += self.counts.new_tensor(alignment_counts(references, hypotheses, self.rule))

    def compute(self) -> dict[str, float]:
        """Return the rates of all transcripts so far, as `rates_from` names them."""
        return rates_from(self.counts.tolist())
