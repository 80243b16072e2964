"""Running a model without training it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def frozen(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Make `model` a fixed function that is differentiable in its input only, and restore it afterwards."""
    modes = {module: module.training for module in model.modules()}
    rnn_dropouts = {module: module.dropout for module in modes if isinstance(module, nn.RNNBase)}
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    # A weight's cast that autocast cached here would have no graph, and the training pass after would reuse it.
    uncached = torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False)
    try:
        model.eval()
        for rnn in rnn_dropouts:
            rnn.training, rnn.dropout = True, 0.0  # cuDNN has no backward pass in eval mode
        for weight in trainable:
            weight.requires_grad_(False)
        with uncached:
            yield
    finally:
        for module, training in modes.items():
            module.training = training
        for rnn, dropout in rnn_dropouts.items():
            rnn.dropout = dropout
        for weight in trainable:
            weight.requires_grad_(True)


def full_precision(device: torch.device) -> torch.autocast:
    """Float32, for fine signal work and for whatever is reported, which the saved file must give again."""
    return torch.autocast(device.type, enabled=False)
