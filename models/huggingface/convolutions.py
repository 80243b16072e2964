"""The convolutions over time in an encoder, on a padded batch and with the channels last in memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mishear.core.signals import length_mask
from mishear.models.tuned.matmul import linear


@contextmanager
def batched_convolutions(model: Any, mask: Tensor | None) -> Iterator[None]:
    """Meanwhile the model's convolutions run as below. `mask` (batch, time) tells its input from the padding."""
    with ExitStack() as stack:
        if (encoder := getattr(model.base_model, "feature_extractor", None)) is not None:
            stack.enter_context(_running(encoder, partial(_from_samples, encoder.conv_layers, mask)))
        for conv in model.modules():
            if type(conv).forward is nn.Conv1d.forward and conv.padding_mode == "zeros" and type(conv.padding) is tuple:
                stack.enter_context(_running(conv, partial(_with_channels_last, conv)))
        yield


@contextmanager
def _running(module: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def _with_channels_last(conv: Any, hidden: Tensor) -> Tensor:
    """PyTorch keeps that layout only in two dimensions. It spares a copy before and after each layer."""
    if conv.kernel_size == conv.stride == (1,) and conv.padding == (0,) and conv.groups == 1:
        return linear(hidden.mT.contiguous(), conv.weight.squeeze(2), conv.bias).mT
    settings = (1, *conv.stride), (0, *conv.padding), (1, *conv.dilation), conv.groups
    return functional.conv2d(hidden.unsqueeze(2), conv.weight.unsqueeze(2), conv.bias, *settings).squeeze(2)


def _from_samples(layers: Any, mask: Tensor | None, samples: Tensor) -> Tensor:
    """wav2vec2-base and its kin normalise their first layer over time, where the library would count the padding."""
    first, hidden = layers[0], samples[:, None]
    if isinstance(norm := getattr(first, "layer_norm", None), nn.GroupNorm):
        lengths = (torch.ones_like(samples) if mask is None else mask).count_nonzero(dim=1)
        hidden = first.activation(_normalized_over_time(first.conv, norm, samples, lengths)).mT
        layers = list(layers)[1:]
    for layer in layers:
        hidden = layer(hidden)
    return hidden


def _normalized_over_time(conv: Any, norm: nn.GroupNorm, samples: Tensor, lengths: Tensor) -> Tensor:
    """A channel's variance follows from the covariance of the ten samples in a frame, so the norm joins the weights."""
    (width,), (stride,) = conv.kernel_size, conv.stride
    # Speech has little power in some channels, whose variance is then a difference of large terms.
    frames, filters = samples.double().unfold(1, width, stride), conv.weight[:, 0].T.double()
    counts = (lengths - width) // stride + 1
    shares = (length_mask(counts, frames.shape[1]) / counts[:, None].double())[..., None]
    frames = frames - (shares * frames).sum(dim=1, keepdim=True)
    variances = (filters * ((shares * frames).mT @ frames @ filters)).sum(dim=1, keepdim=True)
    return torch.baddbmm(norm.bias, frames.float(), (filters * norm.weight * (variances + norm.eps).rsqrt()).float())
