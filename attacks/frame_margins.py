"""The loss with which the quietest attacks lead a CTC model to a target."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from mishear.core.batch import Batch
from mishear.core.signals import Signal, length_mask
from mishear.models.ctc import CtcRecognizer
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Assessment

_SLACK, _SOFTNESS = 0.5, 0.5  # in nats: the lead at which a frame's hinge lets go, and the width of its bend
_GROWTH, _DECAY = 1.15, 0.97  # of a frame's weight, at each step at which the frame is wrong, or right
_HEAVIEST = 30.0  # a weight starts at 1, and never falls below that


class FrameMargins:
    """A hinge for each frame, on the lead of the label that the target needs there. It serves one run of an attack.

    Greedy decoding needs every frame to be right, and none by much. The CTC loss would give up one hard frame to
    make the others surer, so here a frame weighs more with each step that it stays wrong.
    """

    def __init__(self) -> None:
        self._weights: dict[tuple[Pipeline, str, int, int], Tensor] = {}  # by path, utterance, stream and frame count

    @staticmethod
    def suits(pipeline: Pipeline) -> bool:
        """Say whether the recogniser decodes frame by frame. A beam search sums over paths, as the CTC loss does."""
        return isinstance(pipeline.recognizer, CtcRecognizer) and pipeline.recognizer.decoder is None

    def assess(self, pipeline: Pipeline, signal: Signal, target_batch: Batch) -> Assessment:
        """Do as `Pipeline.assess`. The weights act only on the gradient, so that the losses of two steps compare."""
        model, texts = pipeline.recognizer, pipeline.flattened(target_batch.texts)
        assert isinstance(model, CtcRecognizer)
        log_probs, lengths = model(pipeline.recognizer_input(signal, target_batch.sources))
        pooled = model.alphabet.pooled(log_probs)
        hinges = _hinges(pooled)
        alignment, is_too_short = _cheapest_alignment(model, hinges.detach(), lengths, texts)
        losses = (alignment * hinges).sum(dim=2)
        wrong = alignment.scatter(2, pooled.argmax(dim=2, keepdim=True), 0.0).sum(dim=2)
        streams = zip(product(target_batch.ids, range(pipeline.streams)), lengths.tolist(), strict=True)
        keys = [(pipeline, *stream, frames) for stream, frames in streams]
        weights = self._updated_weights(keys, wrong)
        losses = losses.detach() + weights * (losses - losses.detach())
        totals = losses.sum(dim=1).masked_fill(is_too_short, torch.inf)
        return pipeline.over_streams(Assessment(totals, model.writes(log_probs, lengths, texts)))

    def _updated_weights(self, keys: Sequence[tuple[Pipeline, str, int, int]], wrong: Tensor) -> Tensor:
        """`wrong` (streams, frames) is the share of the alignments in which each frame has another label than now."""
        weights = _GROWTH**wrong * _DECAY ** (1 - wrong)
        for key, row in zip(keys, weights, strict=True):
            self._weights[key] = row[: key[-1]].mul_(self._weights.get(key, 1.0)).clamp_(1.0, _HEAVIEST)
        return weights


def _hinges(log_probs: Tensor) -> Tensor:
    """Return a softplus of how far each label is from leading all others by the slack, (batch, frames, labels)."""
    sharp = (log_probs / _SOFTNESS).log_softmax(dim=2)
    # That is log(1 + exp(slack) * (1 - p) / p), in a form that is finite where p rounds to 0 or 1.
    return _SOFTNESS * ((-math.expm1(_SLACK / _SOFTNESS) * sharp.expm1()).log1p() - sharp)


def _cheapest_alignment(
    model: CtcRecognizer, costs: Tensor, lengths: Tensor, texts: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Return each label's share of each frame, over the paths that write the text, and where there is no such path.

    A path counts by exp(-its cost). The CTC loss's gradient is the softmax less those shares.
    """
    with torch.enable_grad():
        scores = (-costs).requires_grad_()
        losses = model.losses_from(scores.log_softmax(dim=2), lengths, texts)
        (gradient,) = torch.autograd.grad(losses.sum(), scores)
    shares = (scores.detach().softmax(dim=2) - gradient).clamp_min(0)
    return shares * length_mask(lengths, costs.shape[1])[..., None], losses.isinf()
