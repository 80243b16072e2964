"""Other people's attacks within an SNR, on a stock recogniser. Each returns its last iterate."""

from typing import Any

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.estimator import BaseEstimator, LossGradientsMixin
from asr_attacks import ASRAttacker, HuggingFaceCTCBackend
from torch import Tensor
from torch.nn.functional import normalize

from mishear.benchmarks.stock import Stock

SNR_DB = 35
STEP_SIZE = 0.1  # Olivier and Raj's, as a share of the budget


def budget(clip: Tensor) -> float:
    return float(clip.double().norm()) * 10 ** (-SNR_DB / 20)


def olivier_raj(stock: Stock, clip: Tensor, label: str, steps: int, random_start: bool = True) -> Tensor:
    """The attack of Olivier and Raj's whisper_attack: robust_speech's `SNRPGDAttack` with its defaults."""
    radius = budget(clip)
    change = random_start * radius * normalize(torch.empty_like(clip).uniform_(-1, 1), dim=0)
    for _ in range(steps):
        gradient = _gradient(stock, clip + change, label)
        change = change + STEP_SIZE * radius * gradient / gradient.norm()
        change = change * (radius / change.norm()).clamp(max=1)
    return clip + change


def art_l2(stock: Stock, clip: Tensor, label: str, steps: int) -> Tensor:
    """ART's default step is an absolute 0.1, which can exceed the whole budget, so it gets Olivier and Raj's."""
    radius = budget(clip)
    attack = ProjectedGradientDescent(
        _StockEstimator(stock), norm=2, eps=radius, eps_step=STEP_SIZE * radius, max_iter=steps, verbose=False
    )
    return torch.from_numpy(attack.generate(clip.cpu().numpy()[None], np.array([label]))[0]).to(clip)


def asr_attacks_l2(stock: Stock, clip: Tensor, label: str, steps: int) -> Tensor:
    """With its own defaults: a random start, and a step of 2.5 / steps of the budget."""
    backend = HuggingFaceCTCBackend(stock.model, clip.device, stock.processor, stock.tokenizer)
    attacked = ASRAttacker(backend, verbose=False).pgd(clip, epsilon=budget(clip), num_iter=steps, label=label, norm=2)
    return torch.from_numpy(attacked[0]).to(clip)


def _gradient(stock: Stock, clip: Tensor, label: str) -> Tensor:
    stock.loss(clip.requires_grad_(), label).backward()
    assert clip.grad is not None
    return clip.grad


class _StockEstimator(LossGradientsMixin, BaseEstimator):
    input_shape = ()

    def __init__(self, stock: Stock) -> None:
        super().__init__(model=stock, clip_values=None, preprocessing=None)

    def loss_gradient(self, x: np.ndarray, y: np.ndarray, **_: Any) -> np.ndarray:
        clip = torch.from_numpy(x[0]).to(self.model.model.device)
        return _gradient(self.model, clip, str(y[0])).cpu().numpy()[None]

    def _never_called(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("ART requires this method, and its attacks never call it")

    fit = predict = _never_called
