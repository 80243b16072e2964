"""Other people's attacks within an SNR, on a stock recogniser. Each returns its last iterate."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.estimator import BaseEstimator, LossGradientsMixin
from asr_attacks import ASRAttacker, HuggingFaceCTCBackend
from torch import Tensor
from torch.nn.functional import normalize

from mishear.benchmarks.stock import Stock, StockWhisper

SNR_DB = 35
STEP_SIZE, _SRB_STEP_SIZE = 0.1, 0.4  # Olivier and Raj's, and Speech Robust Bench's, as shares of the budget

Rival = Callable[[Stock, Tensor, str, int, float], Tensor]  # of the model, a clip, its label, the steps and the SNR


def budget(clip: Tensor, snr: float = SNR_DB) -> float:
    return float(clip.double().norm()) * 10 ** (-snr / 20)


def rivals_for(stock: Stock) -> dict[str, Rival]:
    """ART is left out, since it takes Olivier and Raj's very steps. `asr-attacks` has only a CTC loss."""
    rivals: dict[str, Rival] = {"Olivier and Raj": olivier_raj}
    return rivals if isinstance(stock, StockWhisper) else rivals | {"`asr-attacks`": asr_attacks_l2}


def olivier_raj(
    stock: Stock,
    clip: Tensor,
    label: str,
    steps: int,
    snr: float = SNR_DB,
    random_start: bool = True,
    step_size: float = STEP_SIZE,
) -> Tensor:
    """The attack of Olivier and Raj's whisper_attack: robust_speech's `SNRPGDAttack` with its defaults."""
    radius = budget(clip, snr)
    change = random_start * radius * normalize(torch.empty_like(clip).uniform_(-1, 1), dim=0)
    for _ in range(steps):
        gradient = _gradient(stock, clip + change, label)
        change = change + step_size * radius * gradient / gradient.norm()
        change = change * (radius / change.norm()).clamp(max=1)
    return clip + change


def speech_robust_bench(stock: Stock, clip: Tensor, label: str, steps: int, snr: float = SNR_DB) -> Tensor:
    """The same attack, as `attack_configs/LibriSpeech/pgd/hf.yaml` sets it in Shah et al.'s fork of robust_speech."""
    return olivier_raj(stock, clip, label, steps, snr, step_size=_SRB_STEP_SIZE)


def art_l2(stock: Stock, clip: Tensor, label: str, steps: int, snr: float = SNR_DB) -> Tensor:
    """ART's default step is an absolute 0.1, which can exceed the whole budget, so it gets Olivier and Raj's."""
    radius = budget(clip, snr)
    attack = ProjectedGradientDescent(
        _StockEstimator(stock), norm=2, eps=radius, eps_step=STEP_SIZE * radius, max_iter=steps, verbose=False
    )
    return torch.from_numpy(attack.generate(clip.cpu().numpy()[None], np.array([label]))[0]).to(clip)


def asr_attacks_l2(stock: Stock, clip: Tensor, label: str, steps: int, snr: float = SNR_DB) -> Tensor:
    """With its own defaults: a random start, and a step of 2.5 / steps of the budget."""
    backend = HuggingFaceCTCBackend(stock.model, clip.device, stock.processor, stock.tokenizer)
    attacker = ASRAttacker(backend, verbose=False)
    attacked = attacker.pgd(clip, epsilon=budget(clip, snr), num_iter=steps, label=label, norm=2)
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
