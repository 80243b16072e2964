"""DeepSpeech2's recurrent layers, on dense (frames, batch, features) input.

On a CPU an LSTM has its own kernel. Elsewhere each direction is PyTorch's RNN, and the backward one reads every clip
reversed within its own length, so padding always comes last. Packed sequences cost several times as much on a CPU.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.core.signals import length_mask

CELLS: dict[str, type[nn.LSTM | nn.GRU | nn.RNN]] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}

_MOST_FRAMES = 65_535  # that cuDNN takes in one call, which is 22 minutes
# Only for a batch that is a multiple of this does PyTorch let cuDNN run all frames in one persistent kernel.
_PERSISTENT_BATCH = 8


class SequenceNorm(nn.BatchNorm1d):
    """Batch norm over all the frames of all utterances."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, 1)).view_as(input)


class RecurrentLayer(nn.Module):
    """An optional batch norm, then an RNN in one direction or the sum of two. Its output is zero in the padding."""

    def __init__(self, cell: str, input_size: int, hidden_size: int, bidirectional: bool, normalize: bool) -> None:
        super().__init__()
        self.norm = SequenceNorm(input_size) if normalize else nn.Identity()
        self.forward_rnn = CELLS[cell](input_size, hidden_size)
        self.backward_rnn = CELLS[cell](input_size, hidden_size) if bidirectional else None

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        inputs = self.norm(inputs)
        rnns = [rnn for rnn in (self.forward_rnn, self.backward_rnn) if rnn is not None]
        is_float32 = next(self.forward_rnn.parameters()).dtype == torch.float32
        if isinstance(self.forward_rnn, nn.LSTM) and inputs.is_cpu and is_float32:
            from mishear.models.tuned.lstm import summed_directions  # only here, since Numba is slow to import

            return summed_directions(rnns, inputs, lengths)
        outputs = _run(self.forward_rnn, inputs)
        if self.backward_rnn is not None:
            outputs = outputs + _reverse(_run(self.backward_rnn, _reverse(inputs, lengths)), lengths)
        return outputs * length_mask(lengths, len(inputs)).T[..., None]


class Lookahead(nn.Module):
    """Lets a unidirectional network see a few frames ahead."""

    def __init__(self, features: int, context: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(features, features, context, groups=features, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        padded = functional.pad(inputs.permute(1, 2, 0), (0, self.conv.kernel_size[0] - 1))
        return functional.hardtanh(self.conv(padded), 0.0, 20.0).permute(2, 0, 1)


def _reverse(inputs: Tensor, lengths: Tensor) -> Tensor:
    frames, batch, _ = inputs.shape
    steps = torch.arange(frames, device=inputs.device)[:, None]
    rows = torch.where(steps < lengths, lengths - 1 - steps, steps) * batch + torch.arange(batch, device=inputs.device)
    return inputs.flatten(0, 1).index_select(0, rows.flatten()).view_as(inputs)


def _run(rnn: nn.Module, inputs: Tensor) -> Tensor:
    if inputs.is_cpu:  # where a recurrence is never in half precision
        with torch.autocast("cpu", enabled=False):
            return _in_parts(rnn, inputs.to(next(rnn.parameters()).dtype))
    batch = inputs.shape[1]
    if torch.is_autocast_enabled("cuda"):  # the persistent kernel is for half precision
        inputs = functional.pad(inputs, (0, 0, 0, -batch % _PERSISTENT_BATCH))
    return _in_parts(rnn, inputs)[:, :batch]


def _in_parts(rnn: nn.Module, inputs: Tensor) -> Tensor:
    parts, state = [], None
    for part in inputs.split(_MOST_FRAMES):
        outputs, state = rnn(part, state)
        parts.append(outputs)
    return torch.cat(parts)
