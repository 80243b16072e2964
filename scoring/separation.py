"""How well separated streams match their speakers. Signals are unpadded, with time on the last axis."""

from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio, signal_noise_ratio


class SeparationScores(NamedTuple):
    """In dB, averaged over speakers. DS and DSA are Takahashi et al.'s, with the plain SDR."""

    si_sdr_db: float
    si_sdri_db: float
    ds_db: float
    dsa_db: float


def si_sdr(estimates: Tensor, sources: Tensor) -> Tensor:
    # torchmetrics adds the dtype's epsilon to each energy, which in float32 would swamp a quiet stream.
    estimates, sources = torch.broadcast_tensors(estimates.double(), sources.double())
    return scale_invariant_signal_distortion_ratio(estimates, sources, zero_mean=True).float()


def permutation_scores(pairwise: Tensor) -> tuple[Tensor, Tensor]:
    """From scores (..., streams, speakers): every order of the streams, and each order's mean (..., orders)."""
    speakers = torch.arange(pairwise.shape[-1], device=pairwise.device)
    orders = torch.tensor(list(permutations(range(len(speakers)))), device=pairwise.device)
    return orders, pairwise[..., orders, speakers].mean(dim=-1)


def best_order(streams: Tensor, sources: Tensor) -> Tensor:
    """For each speaker of one mixture, the index of the stream that holds them."""
    orders, scores = permutation_scores(si_sdr(streams.detach()[:, None], sources))
    return orders[scores.argmax(dim=-1)]


def separation_scores(
    sources: Tensor, mixture: Tensor, change: Tensor, before: Tensor, after: Tensor
) -> SeparationScores:
    """`before` and `after` are the streams of `mixture` and of `mixture + change`, in the speakers' order."""

    def sdr(estimates: Tensor) -> float:
        return float(signal_noise_ratio(estimates.double(), sources.double()).mean())

    quality = float(si_sdr(after, sources).mean())
    return SeparationScores(
        si_sdr_db=quality,
        si_sdri_db=quality - float(si_sdr(mixture, sources).mean()),
        ds_db=sdr(before) - sdr(after),
        dsa_db=sdr(before) - sdr(before + change),
    )
