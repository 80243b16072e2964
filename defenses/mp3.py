"""A round trip through the LAME encoder."""

import io
from dataclasses import dataclass

import av
import numpy as np
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import straight_through
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

_BIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)  # all that MP3 has at 16 kHz
_SHORTEST = 2048  # a decoder does not recognise a stream of a frame or two
# LAME's and the decoder's, in samples. The header that would tell it is left out, since some FFmpegs write it wrong.
_DELAY = 576 + 529


@dataclass(frozen=True)
class Mp3(Transform):
    name = "mp3"
    setting: float = 32  # kbit/s

    def __post_init__(self) -> None:
        if self.setting not in _BIT_RATES:
            raise InputError(f"mp3 has no rate of {self.setting:g} kbit/s; choose from {str(_BIT_RATES)[1:-1]}")

    def apply(self, clip: Tensor) -> Tensor:
        samples = functional.pad(clip.detach().cpu().nan_to_num().clamp(-1, 1), (0, _SHORTEST)).numpy()
        return straight_through(clip.new_tensor(_decode(self._encode(samples))[_DELAY : _DELAY + len(clip)]), clip)

    def _encode(self, samples: np.ndarray) -> bytes:
        file = io.BytesIO()
        with av.open(file, "w", format="mp3", options={"write_xing": "0"}) as container:
            stream = container.add_stream("libmp3lame", SAMPLE_RATE, layout="mono", bit_rate=int(1000 * self.setting))
            assert isinstance(stream, av.AudioStream)
            frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return file.getvalue()


def _decode(data: bytes) -> np.ndarray:
    with av.open(io.BytesIO(data), "r", format="mp3") as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
