"""ConvTasNet (Luo and Mesgarani, 2019), computing what Asteroid's version computes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mishear.models.convtasnet.layers import dilated_filter
from mishear.models.separator import Separator
from mishear.models.tuned.matmul import linear

MASK_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softmax": partial(torch.softmax, dim=2),
    "linear": lambda masks: masks,
}
# Past this many frames, blocks are computed again in the backward pass. At full size they would hold 0.3 MB a frame.
_MOST_FRAMES_KEPT = 8000
_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class Dimensions:
    """Named as in Asteroid's `model_args`, with its defaults."""

    n_src: int
    n_filters: int = 512
    kernel_size: int = 16
    stride: int = 8
    bn_chan: int = 128
    hid_chan: int = 512
    skip_chan: int = 128
    n_blocks: int = 8
    n_repeats: int = 3
    conv_kernel_size: int = 3
    mask_act: str = "sigmoid"


class ConvTasNet(Separator):
    """The weights have Asteroid's shapes, but the signal is (batch, frames, channels) throughout."""

    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        self.size = size
        self.streams = size.n_src
        self.encoder = nn.Conv1d(1, size.n_filters, size.kernel_size, size.stride, bias=False)
        self.bottleneck = nn.Sequential(_GlobalNorm(size.n_filters), _Pointwise(size.n_filters, size.bn_chan))
        self.blocks = nn.ModuleList(
            _Block(size, dilation=2**block) for _ in range(size.n_repeats) for block in range(size.n_blocks)
        )
        self.mask_net = nn.Sequential(_Prelu(), _Pointwise(size.skip_chan or size.bn_chan, size.n_src * size.n_filters))
        self.decoder = nn.ConvTranspose1d(size.n_filters, 1, size.kernel_size, size.stride, bias=False)

    def forward(self, mixtures: Tensor) -> Tensor:
        length, kernel, stride = mixtures.shape[1], self.size.kernel_size, self.size.stride
        frames = functional.pad(mixtures, (0, max(0, kernel - length))).unfold(1, kernel, stride)
        encoded = linear(frames, self.encoder.weight[:, 0])
        recompute = torch.is_grad_enabled() and len(encoded) * encoded.shape[1] > _MOST_FRAMES_KEPT
        hidden, skips = self.bottleneck(encoded), encoded.new_zeros(())
        for block in self.blocks:
            hidden, skips = checkpoint(block, hidden, skips, use_reentrant=False) if recompute else block(hidden, skips)
        masks = self.mask_net(skips if self.size.skip_chan else hidden).unflatten(2, (self.streams, -1))
        masked = MASK_ACTIVATIONS[self.size.mask_act](masks) * encoded[:, :, None]
        pieces = linear(masked, self.decoder.weight[:, 0].T).permute(0, 2, 3, 1).flatten(1, 2)
        covered = kernel + stride * (pieces.shape[2] - 1)
        streams = functional.fold(pieces, (1, covered), (1, kernel), stride=(1, stride))[:, :, 0]
        return functional.pad(streams, (0, length - covered))


class _Block(nn.Module):
    def __init__(self, size: Dimensions, dilation: int) -> None:
        super().__init__()
        wide = size.hid_chan
        self.shared_block = nn.Sequential(
            _Pointwise(size.bn_chan, wide),
            _Prelu(),
            _GlobalNorm(wide),
            _Depthwise(wide, wide, size.conv_kernel_size, dilation=dilation, groups=wide),
            _Prelu(),
            _GlobalNorm(wide),
        )
        self.res_conv = _Pointwise(wide, size.bn_chan)
        self.skip_conv = _Pointwise(wide, size.skip_chan) if size.skip_chan else None

    def forward(self, hidden: Tensor, skips: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.shared_block(hidden)
        return hidden + self.res_conv(shared), skips if self.skip_conv is None else skips + self.skip_conv(shared)


class _Pointwise(nn.Conv1d):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight[..., 0], self.bias)


class _Depthwise(nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        return dilated_filter(input, self.weight[:, 0], self.bias, self.dilation[0])


class _Prelu(nn.PReLU):
    def forward(self, input: Tensor) -> Tensor:
        # PReLU's backward pass always forms the slope's gradient, which on a CPU takes a third of an attack step.
        is_fixed = input.is_cpu and not self.weight.requires_grad
        return functional.leaky_relu(input, self.weight.item()) if is_fixed else super().forward(input)


class _GlobalNorm(nn.GroupNorm):
    """gLN. On a CPU it is one fused operation, which on a GPU would give each clip a single block of threads."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels, _NORM_EPSILON)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu:
            return super().forward(input[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        return self.unfused(input)

    def unfused(self, input: Tensor) -> Tensor:
        variance, mean = torch.var_mean(input.float(), dim=(1, 2), correction=0, keepdim=True)
        return torch.addcmul(self.bias, input - mean, self.weight * (variance + self.eps).rsqrt())
