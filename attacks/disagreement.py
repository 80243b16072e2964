"""The objective of the inner attack in training without transcripts."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mishear.attacks.objectives import Gain, Objective
from mishear.core.batch import Batch
from mishear.core.signals import Signal
from mishear.models.imitation import Outputs, student_outputs
from mishear.models.pipeline import Pipeline

_SLACK = 3.0  # log-odds below even, at which a choice counts as safely changed
_CLIPS_FOR_ONE_LANGUAGE_SEARCH = 3  # `auto` too spends most of its steps on the words


@dataclass(frozen=True)
class Disagreement(Objective):
    """Turns the model away from each of a teacher's choices. On every third clip, above all from its language.

    Log-odds have a gradient where the model is sure, which a cross-entropy lacks. Nothing is decoded.
    """

    name = "disagreement"
    wanted: Outputs

    def gain(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Gain:
        wanted, clips = self.wanted, len(signal.lengths)
        found = student_outputs(pipeline.recognizer, signal, wanted)
        # The logarithm keeps a hopeless place from taking all.
        margins = _margins(found.log_probs, wanted.log_probs).log1p()
        if found.languages is not None and wanted.languages is not None:
            is_sought = wanted.rows % _CLIPS_FOR_ONE_LANGUAGE_SEARCH == 0
            margins = margins + is_sought * _margins(found.languages, wanted.languages)[wanted.rows]
        return Gain(-wanted.summed(margins, clips))


def _margins(log_probs: Tensor, wanted: Tensor) -> Tensor:
    """By how much the likeliest entry in each row of `wanted` still stands."""
    chosen = wanted.argmax(dim=1, keepdim=True)
    others = log_probs.scatter(1, chosen, -torch.inf).logsumexp(dim=1)
    return functional.softplus(log_probs.gather(1, chosen)[:, 0] - others + _SLACK)
