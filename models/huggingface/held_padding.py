"""Whisper pads every clip to 30 s, so most of an attack's step would go on silence that the attacker cannot change."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput

from mishear.core.signals import SAMPLE_RATE, Waveforms, length_mask, row_norms
from mishear.models.huggingface.features import FrontEnd

_PASSES_FOR_ONE_PADDING = 20
_MARGIN = 10  # frames of padding that follow the clip closely enough to be computed with it
_REACH = 4  # frames beyond their own that the STFT and the two convolutions look at
_NEAR = 0.5  # of the clip's norm; two different recordings are at least 1 apart
_AUDIO, _PROMPTS = "audio", "prompts"


class HeldPadding:
    """The padding's keys and values from an exact pass, for the next passes over each clip's own frames.

    On that same audio such a pass is exact. On audio near it, it misses only how the padding's frames would respond.
    """

    def __init__(self, model: Any, front_end: FrontEnd, prompts_for: Callable[[BaseModelOutput], Tensor]) -> None:
        self.encoder, self.front_end, self.prompts_for = model.get_encoder(), front_end, prompts_for
        self._in_encoder = _projections(layer.self_attn for layer in self.encoder.layers)
        self._in_decoder = _projections(layer.encoder_attn for layer in model.get_decoder().layers)
        self._heads = self._in_encoder | self._in_decoder
        self._held: dict[nn.Module | str, Tensor] = {}  # of the exact pass, a row for each clip
        self._passes = 0

    @contextmanager
    def encoded(self, audio: Waveforms) -> Iterator[tuple[BaseModelOutput, Tensor]]:
        """Yield the clips' own frames, encoded, and their prompts. Meanwhile the decoder also sees the padding."""
        encoder, extractor = self.encoder, copy.copy(self.front_end.extractor)
        self._follow(audio.samples.detach())
        counts = audio.lengths * extractor.sampling_rate // SAMPLE_RATE // (2 * extractor.hop_length) + _MARGIN
        frames = min(int(counts.max()), len(encoder.embed_positions.weight))
        extractor.n_samples = min(extractor.n_samples, 2 * extractor.hop_length * (frames + _REACH))
        is_own = length_mask(counts, frames)[:, None, :, None]
        with _hooked({own: partial(_completed, is_own, self._held[own]) for own in self._heads}):
            hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(FrontEnd(extractor)(audio.samples)))))
            hidden = hidden.mT[:, :frames] + encoder.embed_positions.weight[:frames]
            for layer in encoder.layers:
                hidden = layer(hidden, None)
            yield BaseModelOutput(encoder.layer_norm(hidden)), self._held[_PROMPTS]

    @torch.no_grad()
    def _follow(self, clips: Tensor) -> None:
        """Bring what is held up to date for these clips."""
        self._passes += 1
        if self._passes % _PASSES_FOR_ONE_PADDING == 1 or clips.shape[1] > self._held[_AUDIO].shape[1]:
            self._held = self._exact_pass(clips.clone())
            return
        clips = functional.pad(clips, (0, self._held[_AUDIO].shape[1] - clips.shape[1]))
        if len(clips) != len(self._held[_AUDIO]):  # finished utterances have left
            rows = torch.cdist(clips, self._held[_AUDIO]).argmin(dim=1)
            self._held = {key: values[rows] for key, values in self._held.items()}
        if (is_far := row_norms(clips - self._held[_AUDIO]) > _NEAR * row_norms(self._held[_AUDIO])).any():
            for key, values in self._exact_pass(clips[is_far]).items():
                self._held[key][is_far] = values

    def _exact_pass(self, clips: Tensor) -> dict[nn.Module | str, Tensor]:
        found: dict[Any, Tensor] = {}
        with _hooked(dict.fromkeys(self._in_encoder, lambda own, _, output: found.setdefault(own, output))):
            encoded = self.encoder(self.front_end(clips))
        found |= {projection: projection(encoded.last_hidden_state) for projection in self._in_decoder}
        by_head = {own: _by_head(values, self._heads[own]).contiguous() for own, values in found.items()}
        return by_head | {_AUDIO: clips, _PROMPTS: self.prompts_for(encoded).contiguous()}


def _projections(attentions: Iterable[Any]) -> dict[nn.Module, int]:
    """Those of the keys and the values, with their numbers of heads."""
    return {projection: own.num_heads for own in attentions for projection in (own.k_proj, own.v_proj)}


def _by_head(values: Tensor, heads: int) -> Tensor:
    return values.unflatten(2, (heads, -1)).transpose(1, 2)


def _completed(is_own: Tensor, held: Tensor, projection: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    """The result is already split into heads and laid out by them, which spares the attention a copy."""
    frames = output.shape[1]
    own = torch.where(is_own, _by_head(output, held.shape[1]), held[:, :, :frames])
    return torch.cat([own, held[:, :, frames:]], dim=2).transpose(1, 2)


@contextmanager
def _hooked(hooks: Mapping[nn.Module, Callable[..., Tensor | None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for module, hook in hooks.items():
            stack.enter_context(module.register_forward_hook(hook))
        yield
