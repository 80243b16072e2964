"""The Adversarial Robustness Toolbox's Carlini-Wagner and Qin attacks, through a thin estimator."""

from typing import Any

import numpy as np
import torch
from art.attacks.evasion import ImperceptibleASR
from art.attacks.evasion.imperceptible_asr.imperceptible_asr import PsychoacousticMasker
from art.estimators.pytorch import PyTorchEstimator
from art.estimators.speech_recognition.speech_recognizer import SpeechRecognizerMixin
from torch import Tensor

from mishear.benchmarks.papers_way import attack_mode
from mishear.core.signals import Waveforms
from mishear.models.recognizer import Recognizer

_FULL_SCALE = 32768  # ART's defaults are in 16-bit steps


class SampleEstimator(SpeechRecognizerMixin, PyTorchEstimator):
    """For one clip at a time."""

    input_shape = ()

    def __init__(self, model: Recognizer, device: torch.device) -> None:
        kind = "gpu" if device.type == "cuda" else "cpu"
        super().__init__(model=model, clip_values=None, channels_first=False, preprocessing=None, device_type=kind)

    def loss_gradient(self, x: np.ndarray, y: np.ndarray, **_: Any) -> np.ndarray:
        samples = self._tensor(x).requires_grad_()
        loss = self.model.loss(Waveforms.from_clips(list(samples / _FULL_SCALE)), y.tolist())
        return torch.autograd.grad(loss.sum(), samples)[0].cpu().numpy()

    def predict(self, x: np.ndarray, **_: Any) -> np.ndarray:
        with torch.no_grad():
            return np.array(self.model.transcribe(Waveforms.from_clips(list(self._tensor(x) / _FULL_SCALE))))

    def _tensor(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy(x).to(self._device, torch.float32)

    def _never_called(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("ART requires this method, and its attacks never call it")

    fit = get_activations = compute_loss = _never_called


class ArtAttack:
    """Its two stages, with its own defaults. Its `CarliniWagnerASR` is the first."""

    def __init__(self, model: Recognizer, target: str, steps: int, device: torch.device) -> None:
        attack_mode(model)
        self.target = np.array([target])
        self.attack = ImperceptibleASR(
            SampleEstimator(model, device), PsychoacousticMasker(), max_iter_1=steps, max_iter_2=steps
        )

    def carlini_wagner(self, clip: Tensor) -> Tensor:
        return _from_art(self.attack._create_adversarial(_for_art(clip), self.target))

    def qin(self, clip: Tensor, first_stage: Tensor) -> Tensor:
        return _from_art(self.attack._create_imperceptible(_for_art(clip), _for_art(first_stage), self.target))


def _for_art(clip: Tensor) -> np.ndarray:
    return _FULL_SCALE * clip.cpu().numpy()[None]


def _from_art(samples: np.ndarray) -> Tensor:
    return torch.from_numpy(samples[0]) / _FULL_SCALE
