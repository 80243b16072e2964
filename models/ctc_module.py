"""A user's own network as a recogniser."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms
from mishear.models.alphabet import BLANK_LABEL, CtcAlphabet
from mishear.models.ctc import CtcRecognizer
from mishear.models.modes import frozen


class CtcModule(CtcRecognizer):
    """Makes a recogniser of any network that was trained with the CTC loss.

    Args:
        network: Maps one unpadded 16 kHz clip (1, samples) to logits or log-probabilities (1, frames, labels).
        labels: The text of each of its outputs.
        blank: The label that writes nothing.
    """

    gains_from_batches = False

    def __init__(self, network: nn.Module, labels: Sequence[str], blank: str = BLANK_LABEL) -> None:
        super().__init__()
        self.network = network
        self.alphabet = CtcAlphabet(labels, blank)
        self.name = type(network).__name__

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        assert isinstance(audio, Waveforms)
        logits = [self._logits(clip) for clip in audio.clips()]
        lengths = audio.lengths.new_tensor([len(frames) for frames in logits])
        return pad_sequence(logits, batch_first=True).float().log_softmax(dim=-1), lengths

    def frame_count(self, samples: int) -> int:
        device = next((tensor.device for tensor in self.state_dict().values()), torch.device("cpu"))
        with torch.no_grad(), frozen(self, device):
            return len(self._logits(torch.zeros(samples, device=device)))

    def _logits(self, clip: Tensor) -> Tensor:
        logits, labels = self.network(clip[None]), len(self.alphabet.labels)
        if not isinstance(logits, Tensor) or logits.dim() != 3 or (len(logits), logits.shape[2]) != (1, labels):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"{self.name} returned {found}; it must return logits of shape (1, frames, {labels})")
        return logits[0]
