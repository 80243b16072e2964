"""DeepSpeech2 as deepspeech.pytorch lays it out, attacked as the `robustness` package's loop does it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mishear.attacks.pgd import pgd_step_size
from mishear.attacks.robustness_step import RelativeStep
from mishear.core.signals import Signal, Spectrograms, length_mask
from mishear.models.ctc import CtcRecognizer
from mishear.models.ctc_losses import plain_ctc_loss
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.deepspeech2.recurrent import CELLS, RecurrentLayer
from mishear.models.recognizer import Recognizer

RivalAttack = Callable[[Recognizer, Spectrograms, list[str], float, int], Spectrograms]


class PlainDeepSpeech2(CtcRecognizer):
    """A copy of a model's weights in stock layers: plain convolutions, and RNNs on packed sequences."""

    def __init__(self, model: DeepSpeech2) -> None:
        super().__init__()
        self.parts: Any = copy.deepcopy(model)
        self.stft, self.alphabet = model.stft, model.alphabet
        layers: list[Any] = list(self.parts.recurrent)
        self.rnns = nn.ModuleList(_merged(layer, model.architecture.rnn_type) for layer in layers)
        self.norms = nn.ModuleList(layer.norm for layer in layers)
        del self.parts.recurrent

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        features, frames = self.parts.features(audio)
        lengths = (frames + 1) // 2
        padding = ~length_mask(lengths, (features.shape[2] + 1) // 2)[:, None, None]
        hidden = features[:, None]
        for block in self.parts.convolutions:
            for operation in block.conv, block.norm, nn.Hardtanh(0.0, 20.0):
                hidden = operation(hidden).masked_fill(padding, 0.0)
        hidden = hidden.flatten(1, 2).permute(2, 0, 1).contiguous()
        on_host = lengths.cpu()
        is_sorted = bool((on_host.diff() <= 0).all())
        for norm, rnn in zip(self.norms, self.rnns, strict=True):
            packed = rnn(pack_padded_sequence(norm(hidden), on_host, enforce_sorted=is_sorted))[0]
            directions = pad_packed_sequence(packed, total_length=len(hidden))[0]
            hidden = self.parts.dropout(directions.unflatten(2, (-1, rnn.hidden_size)).sum(dim=2))
        logits = self.parts.output(self.parts.output_norm(self.parts.lookahead(hidden).contiguous()))
        return functional.log_softmax(logits.float(), dim=-1).transpose(0, 1), lengths

    def loss(self, audio: Signal, texts: Sequence[str]) -> Tensor:
        log_probs, lengths = self(audio)
        return plain_ctc_loss(log_probs, lengths, [self.alphabet.encode(text) for text in texts], self.alphabet.blank)

    def frame_count(self, samples: int) -> int:
        return self.parts.frame_count(samples)


def attack_mode(model: nn.Module) -> None:
    """Eval mode, but for the RNNs: cuDNN has no backward pass otherwise."""
    for module in model.eval().modules():
        if isinstance(module, nn.RNNBase):
            module.train()


def papers_pgd(model: Recognizer, clean: Spectrograms, texts: list[str], eps: float, steps: int) -> Spectrograms:
    """The package's own `Attacker` runs only on CUDA and on images. This is its loop, without `use_best`."""
    attack_mode(model)
    step, magnitudes = RelativeStep(clean.magnitudes, eps, eps * pgd_step_size(steps)), clean.magnitudes
    for _ in range(steps):
        attacked = Spectrograms(magnitudes.clone().detach().requires_grad_(), clean.lengths)
        model(attacked)  # it calls the model once itself before a custom loss, and discards the result
        (gradient,) = torch.autograd.grad(model.loss(attacked, texts).mean(), attacked.magnitudes)
        with torch.no_grad():
            magnitudes = step.project(step.step(attacked.magnitudes, gradient))
    return Spectrograms(magnitudes, clean.lengths)


def _merged(layer: RecurrentLayer, cell: str) -> nn.RNNBase:
    ahead, behind = layer.forward_rnn, layer.backward_rnn
    rnn = CELLS[cell](ahead.input_size, ahead.hidden_size, bidirectional=behind is not None)
    reverse = {} if behind is None else {f"{name}_reverse": weight for name, weight in behind.state_dict().items()}
    rnn.load_state_dict(ahead.state_dict() | reverse)
    return rnn
