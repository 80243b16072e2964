"""What a speech separator offers to the pipeline."""

from torch import Tensor

from mishear.core.audio import resample, within_full_scale
from mishear.core.signals import SAMPLE_RATE
from mishear.models.modes import full_precision
from mishear.models.saveable import Saveable

_ENERGY_FLOOR = 1e-20


class Separator(Saveable):
    """A module whose `forward` maps unpadded mixtures (batch, time) at `sample_rate` to (batch, streams, time).

    The order, scale and sign of those streams are arbitrary.
    """

    streams: int
    name: str | None = None  # in results; the class's name if unset
    sample_rate: int = SAMPLE_RATE

    def separate(self, mixture: Tensor) -> Tensor:
        """Return (streams, time) for one unpadded clip, at SAMPLE_RATE and at the level that each has in the mixture.

        Separators normalise over time, so a clip in a padded batch would come out differently.
        """
        with full_precision(mixture.device):
            raw = self(resample(mixture, SAMPLE_RATE, self.sample_rate)[None])[0]
            streams = resample(raw, self.sample_rate, SAMPLE_RATE)[:, : len(mixture)]
            # Each stream is fitted alone: a joint fit blows up once an attack has made the streams alike.
            gains = streams @ mixture / (streams.square().sum(dim=1) + _ENERGY_FLOOR)
            return within_full_scale(gains[:, None] * streams)
