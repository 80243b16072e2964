"""Models that turn a clip into frames, as CTC models and transducers do, on clips of different lengths at once."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.core.seeding import generator_for
from mishear.core.signals import SAMPLE_RATE, length_mask
from mishear.models.huggingface.convolutions import batched_convolutions
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.modes import frozen, full_precision

_ROUNDING = 2e-4  # of the frames' largest value
_FRAMES_THAT_FILL_A_CPU = 300  # with fewer rows, a product waits for its weights to arrive from memory


class FrameModel(Pretrained):
    """Each clip's frames are those that it has alone, whatever shares its batch."""

    @cached_property
    def gains_from_batches(self) -> bool:  # type: ignore[override]
        """In some families padding reaches a clip through convolutions or pooling, whatever the mask. A trial tells."""
        device = self.model.device
        short, long = (0.1 * torch.randn(12_000, generator=generator_for("padding"))).to(device).split([4100, 7900])
        with torch.no_grad(), frozen(self, device), full_precision(device), torch.random.fork_rng([]):
            (alone,), (padded, _) = self._in_one_pass([short]), self._in_one_pass([short, long])
        return alone.shape == padded.shape and bool((padded - alone).abs().max() <= _ROUNDING * alone.abs().max())

    @cached_property
    def cpu_batch_seconds(self) -> float:  # type: ignore[override]
        return _FRAMES_THAT_FILL_A_CPU / self.frame_count(SAMPLE_RATE)

    def frame_count(self, samples: int) -> int:
        """Return the number of frames that the model writes for a clip of this many samples."""
        return int(self._frame_counts(torch.tensor(len(self.front_end(torch.zeros(samples))))))

    @abstractmethod
    def _encode(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """(batch, frames, values), from the padded inputs and, if any is padded, the mask of their own places."""

    def _frames(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Each clip's (frames, values)."""
        if len(set(map(len, clips))) == 1 or self.gains_from_batches:
            return self._in_one_pass(clips)
        return [self._in_one_pass([clip])[0] for clip in clips]

    def _in_one_pass(self, clips: Sequence[Tensor]) -> list[Tensor]:
        inputs = [self.front_end(clip) for clip in clips]
        sizes, padded = torch.tensor([len(own) for own in inputs]), pad_sequence(inputs, batch_first=True)
        is_ragged = sizes.min() < sizes.max()
        mask = length_mask(sizes.to(padded.device), padded.shape[1]).long() if is_ragged else None
        with batched_convolutions(self.model, mask):
            frames = self._encode(padded, mask)
        counts = self._frame_counts(sizes).tolist() if is_ragged else [None] * len(clips)
        return [own[:count] for own, count in zip(frames, counts, strict=True)]

    def _frame_counts(self, sizes: Tensor) -> Tensor:
        model = self.model
        count = getattr(model, "_get_subsampling_output_length", None) or model._get_feat_extract_output_lengths
        return count(sizes)
