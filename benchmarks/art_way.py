"""The Adversarial Robustness Toolbox's PGD, through a thin estimator."""

from typing import Any

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.estimator import BaseEstimator, LossGradientsMixin

from mishear.attacks.pgd import pgd_step_size
from mishear.attacks.threats.relative import RELATIVE_FLOOR, RelativeSpectrogram
from mishear.benchmarks.papers_way import attack_mode
from mishear.core.batch import Batch
from mishear.core.signals import Spectrograms
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer


class RelativeEstimator(LossGradientsMixin, BaseEstimator):
    """Its input is each bin's relative change, so that ART's ball is the paper's. Like ART's own, it calls backward."""

    def __init__(self, model: Recognizer, clean: Spectrograms) -> None:
        super().__init__(model=model, clip_values=None, preprocessing=None)
        self.clean = clean

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.clean.magnitudes.shape[1:]

    def render(self, ratios: torch.Tensor) -> Spectrograms:
        magnitudes, lengths = self.clean
        return Spectrograms((magnitudes + ratios * (magnitudes + RELATIVE_FLOOR)).clamp_min(0.0), lengths)

    def loss_gradient(self, x: np.ndarray, y: np.ndarray, **_: Any) -> np.ndarray:
        ratios = torch.from_numpy(x).to(self.clean.magnitudes).requires_grad_()
        self.model.loss(self.render(ratios), y.tolist()).sum().backward()
        assert ratios.grad is not None
        return ratios.grad.cpu().numpy()

    def predict(self, x: np.ndarray, **_: Any) -> np.ndarray:
        return np.array(self.model.transcribe(self.render(torch.from_numpy(x).to(self.clean.magnitudes))))

    def fit(self, x: np.ndarray, y: np.ndarray, **_: Any) -> None:
        raise NotImplementedError("ART requires this method, and its attacks never call it")


def art_pgd(model: Recognizer, clean: Spectrograms, texts: list[str], eps: float, steps: int) -> Spectrograms:
    """From the clean input: ART has random starts for classifiers only."""
    attack_mode(model)
    estimator = RelativeEstimator(model, clean)
    attack = ProjectedGradientDescent(
        estimator, eps=eps, eps_step=eps * pgd_step_size(steps), max_iter=steps, batch_size=len(texts), verbose=False
    )
    ratios = attack.generate(np.zeros(clean.magnitudes.shape, np.float32), np.array(texts))
    model.zero_grad()
    return estimator.render(torch.from_numpy(ratios).to(clean.magnitudes))


def art_change(eps: float, steps: int, pipeline: Pipeline, batch: Batch) -> torch.Tensor:
    """Return what `art_pgd` finds, as a perturbation of the threat `relative-spectrogram`."""
    threat = RelativeSpectrogram(pipeline, batch.waveforms, eps)
    clean, texts = Spectrograms(threat.magnitudes, threat.lengths), [text for (text,) in batch.texts]
    return threat.project(art_pgd(pipeline.recognizer, clean, texts, eps, steps).magnitudes - threat.magnitudes)
