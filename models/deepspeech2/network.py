"""DeepSpeech2 (Amodei et al., 2016), computing what deepspeech.pytorch's version computes."""

import torch
from torch import Tensor, nn

from mishear.core.signals import Signal, Spectrograms, Waveforms, length_mask
from mishear.core.stft import Stft
from mishear.models.alphabet import CtcAlphabet
from mishear.models.ctc import CtcRecognizer
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.convolution import ConvBlock
from mishear.models.deepspeech2.recurrent import Lookahead, RecurrentLayer, SequenceNorm

_VARIANCE_FLOOR = 1e-12
# Without this head start for the blank, bidirectional CTC learns to emit its text in a clip's first and last frames.
_INITIAL_BLANK_LOGIT = 5.0


class DeepSpeech2(CtcRecognizer):
    """Two convolutions and a stack of recurrent layers, from audio or its STFT magnitudes to characters."""

    stft: Stft
    may_write_edge_spaces = False  # it is trained on texts without them, and its loss is the plain CTC loss

    def __init__(self, architecture: Architecture, stft: Stft | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.stft = stft or Stft()
        self.alphabet = CtcAlphabet(architecture.labels)
        channels, hidden = architecture.conv_channels, architecture.hidden_size
        self.convolutions = nn.ModuleList(
            [ConvBlock(1, channels, (41, 11), 2), ConvBlock(channels, channels, (21, 11), 1)]
        )
        sizes = [channels * ((self.stft.bins + 3) // 4)] + [hidden] * (architecture.rnn_layers - 1)
        self.recurrent = nn.ModuleList(
            RecurrentLayer(architecture.rnn_type, size, hidden, architecture.bidirectional, normalize=index > 0)
            for index, size in enumerate(sizes)
        )
        self.lookahead = nn.Identity() if architecture.bidirectional else Lookahead(hidden, architecture.lookahead)
        self.dropout = nn.Dropout(0.0)
        self.output_norm = SequenceNorm(hidden)
        self.output = nn.Linear(hidden, len(architecture.labels))
        with torch.no_grad():
            self.output.bias.zero_()[self.alphabet.blank] = _INITIAL_BLANK_LOGIT

    def features(self, audio: Signal) -> Spectrograms:
        """log(1 + magnitude), standardised over each utterance's own frames."""
        magnitudes, frames = self.stft.magnitudes(audio) if isinstance(audio, Waveforms) else audio
        valid = length_mask(frames, magnitudes.shape[2])[:, None]
        count = (frames * magnitudes.shape[1])[:, None, None]
        levels = _log1p(magnitudes * self.architecture.magnitude_gain) * valid
        centred = (levels - levels.sum((1, 2), keepdim=True) / count) * valid
        variance = centred.square().sum((1, 2), keepdim=True) / (count - 1)
        return Spectrograms(centred * torch.rsqrt(variance + _VARIANCE_FLOOR), frames)

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        """Float32 log-probabilities (batch, frames, labels) in every mode, and each utterance's frame count."""
        features, frames = self.features(audio)
        lengths = _after_stride(frames)
        hidden = features[:, None]
        for block in self.convolutions:
            hidden = block(hidden, lengths)
        hidden = hidden.flatten(1, 2).mT.contiguous().transpose(0, 1)
        for layer in self.recurrent:
            hidden = self.dropout(layer(hidden, lengths))
        hidden = self.output_norm(self.lookahead(hidden).contiguous())
        with torch.autocast(hidden.device.type, enabled=False):
            return self.output(hidden.float()).log_softmax(dim=-1).transpose(0, 1), lengths

    def frame_count(self, samples: int) -> int:
        return int(_after_stride(self.stft.frame_counts(torch.tensor(samples))))


def _log1p(values: Tensor) -> Tensor:
    """On a CPU torch.log1p takes ten times as long as torch.log. The second term is what rounding the sum lost."""
    sums = 1 + values
    with torch.no_grad():
        lost = (values - (sums - 1)) / sums
    return sums.log() + lost


def _after_stride(frames: Tensor) -> Tensor:
    return (frames + 1) // 2
