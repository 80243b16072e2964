"""ConvTasNet (Luo and Mesgarani, 2019), computing what Asteroid's version computes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mishear.models.separator import Separator

MASK_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softmax": partial(torch.softmax, dim=1),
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
    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        self.size = size
        self.streams = size.n_src
        self.encoder = nn.Conv1d(1, size.n_filters, size.kernel_size, size.stride, bias=False)
        self.bottleneck = nn.Sequential(_global_norm(size.n_filters), nn.Conv1d(size.n_filters, size.bn_chan, 1))
        self.blocks = nn.ModuleList(
            _Block(size, dilation=2**block) for _ in range(size.n_repeats) for block in range(size.n_blocks)
        )
        self.mask_net = nn.Sequential(
            nn.PReLU(), nn.Conv1d(size.skip_chan or size.bn_chan, size.n_src * size.n_filters, 1)
        )
        self.decoder = nn.ConvTranspose1d(size.n_filters, 1, size.kernel_size, size.stride, bias=False)

    def forward(self, mixtures: Tensor) -> Tensor:
        length = mixtures.shape[1]
        encoded = self.encoder(functional.pad(mixtures, (0, max(0, self.size.kernel_size - length)))[:, None])
        recompute = torch.is_grad_enabled() and len(encoded) * encoded.shape[2] > _MOST_FRAMES_KEPT
        hidden, skips = self.bottleneck(encoded), encoded.new_zeros(())
        for block in self.blocks:
            hidden, skips = checkpoint(block, hidden, skips, use_reentrant=False) if recompute else block(hidden, skips)
        masks = self.mask_net(skips if self.size.skip_chan else hidden).unflatten(1, (self.streams, -1))
        masked = MASK_ACTIVATIONS[self.size.mask_act](masks) * encoded[:, None]
        streams = self.decoder(masked.flatten(0, 1)).view(len(mixtures), self.streams, -1)
        return functional.pad(streams, (0, length - streams.shape[2]))


class _Block(nn.Module):
    def __init__(self, size: Dimensions, dilation: int) -> None:
        super().__init__()
        wide, kernel = size.hid_chan, size.conv_kernel_size
        self.shared_block = nn.Sequential(
            nn.Conv1d(size.bn_chan, wide, 1),
            nn.PReLU(),
            _global_norm(wide),
            nn.Conv1d(wide, wide, kernel, padding=(kernel - 1) * dilation // 2, dilation=dilation, groups=wide),
            nn.PReLU(),
            _global_norm(wide),
        )
        self.res_conv = nn.Conv1d(wide, size.bn_chan, 1)
        self.skip_conv = nn.Conv1d(wide, size.skip_chan, 1) if size.skip_chan else None

    def forward(self, hidden: Tensor, skips: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.shared_block(hidden)
        return hidden + self.res_conv(shared), skips if self.skip_conv is None else skips + self.skip_conv(shared)


def _global_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(1, channels, _NORM_EPSILON)  # gLN, as one fused operation
