"""Whisper pads every clip to 30 s, so most of an attack's step would go on silence that the attacker cannot change."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput

from mishear.core.signals import SAMPLE_RATE
from mishear.models.huggingface.features import FrontEnd

_MARGIN = 10  # frames of padding that follow the clip closely enough to be computed with it
_REACH = 4  # frames beyond their own that the STFT and the two convolutions look at
_NEAR = 0.5  # of the clip's norm; two different recordings are at least 1 apart


def own_frames(front_end: FrontEnd, samples: int) -> int:
    """Return how many of the encoder's frames are computed for a clip of this length."""
    return samples * front_end.extractor.sampling_rate // SAMPLE_RATE // (2 * front_end.extractor.hop_length) + _MARGIN


class HeldPadding:
    """The padding's keys and values from one exact pass, for later passes over the clip's own frames.

    On that same audio such a pass is exact. On audio near it, it misses only how the padding's frames would respond.
    """

    def __init__(self, model: Any, front_end: FrontEnd, clip: Tensor) -> None:
        self.encoder, self.frames = model.get_encoder(), own_frames(front_end, len(clip))
        self.front_end = FrontEnd(extractor := copy.copy(front_end.extractor))
        extractor.n_samples = 2 * extractor.hop_length * (self.frames + _REACH)
        self._origin = clip.detach()
        self._held: dict[nn.Module, Tensor] = {}
        keeping = {projection: self._keep for layer in self.encoder.layers for projection in _of(layer.self_attn)}
        with torch.no_grad():
            with _hooked(keeping):
                self.exact = self.encoder(front_end(clip)[None])
            for projection in (own for layer in model.get_decoder().layers for own in _of(layer.encoder_attn)):
                self._held[projection] = projection(self.exact.last_hidden_state[:, self.frames :])

    def suits(self, clip: Tensor) -> bool:
        """Tell whether the clip is near the one that the padding came from."""
        origin = self._origin
        return clip.shape == origin.shape and bool((clip.detach() - origin).norm() <= _NEAR * origin.norm())

    @contextmanager
    def encoded(self, clip: Tensor) -> Iterator[BaseModelOutput]:
        """Yield the encoding of the clip's own frames. Meanwhile the decoder also attends to the held padding."""
        encoder = self.encoder
        with _hooked({projection: partial(_followed_by, held) for projection, held in self._held.items()}):
            hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(self.front_end(clip)[None]))))
            hidden = hidden.mT[:, : self.frames] + encoder.embed_positions.weight[: self.frames]
            for layer in encoder.layers:
                hidden = layer(hidden, None)
            yield BaseModelOutput(encoder.layer_norm(hidden))

    def _keep(self, projection: nn.Module, inputs: Any, output: Tensor) -> None:
        self._held[projection] = output[:, self.frames :]


def _of(attention: Any) -> tuple[nn.Module, nn.Module]:
    return attention.k_proj, attention.v_proj


def _followed_by(held: Tensor, projection: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return torch.cat([output, held], dim=1)


@contextmanager
def _hooked(hooks: Mapping[nn.Module, Callable[..., Tensor | None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for module, hook in hooks.items():
            stack.enter_context(module.register_forward_hook(hook))
        yield
