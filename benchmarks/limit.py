"""The limit: a step's arithmetic at the speed of the machine's large matrix products."""

import copy
from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mishear.benchmarks.race import Contender, Setting, timed
from mishear.benchmarks.stock import Stock
from mishear.core.signals import Spectrograms
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.tuned.matmul import linear

_CPU_SIZE, _GPU_SIZE = 2048, 8192  # of the square matrices


def step_flops(model: DeepSpeech2, frames: int) -> int:
    """The products of one forward pass and of the input's gradient, over this many unpadded output frames.

    The convolutions count as mishear computes them on a CPU, which is less than the rivals do.
    """
    counted = copy.deepcopy(model).to("cpu", torch.float64).eval()  # in float64 every product is PyTorch's own
    counted.output.float()

    def forward(outputs: int) -> int:
        magnitudes = torch.ones(1, model.stft.bins, 2 * outputs, dtype=torch.float64)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            counted(Spectrograms(magnitudes, torch.tensor([2 * outputs])))
        return counter.get_total_flops()

    return 2 * frames * (forward(2) - forward(1))


def stock_step_flops(stock: Stock, clip: torch.Tensor, label: str) -> int:
    """The same for a stock model on one clip. The counter misses a CPU's fused attention, so that runs unfused."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        stock.loss(clip.clone().requires_grad_(), label).backward()
    return counter.get_total_flops()


def limit(flops: int, setting: Setting) -> Contender:
    size = _CPU_SIZE if setting.device.type == "cpu" else _GPU_SIZE
    matrix, repeats = torch.randn(size, size, device=setting.device), 10

    def multiply(product: partial[torch.Tensor]) -> None:
        with setting.autocast():
            for _ in range(repeats):
                product()

    ways = [partial(multiply, partial(way, matrix, matrix)) for way in (functional.linear, linear)]
    best = min(ways, key=lambda way: min(timed(way, setting.device, setting.clock)[0] for _ in range(2)))
    return Contender("The limit", best, lambda _: f"{flops / 1e9:.0f} GFLOP", scale=flops / (2 * size**3 * repeats))
