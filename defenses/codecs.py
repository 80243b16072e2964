"""Round trips through FFmpeg's codecs, and a telephone line."""

import io
from dataclasses import dataclass
from typing import ClassVar

import av
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mishear.core.audio import filtered, low_pass_response, resample, straight_through
from mishear.core.errors import InputError, check_number
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

_MP3_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)  # all that MP3 has at 16 kHz
_SHORTEST = 2048  # a decoder does not recognise a stream of a frame or two
_TELEPHONE_BAND, _TELEPHONE_SLOPE = (300, 3400), 200  # Hz


class _Codec(Transform):
    """Encodes at `setting` kbit/s, and decodes again. The gradient passes straight through the codec itself."""

    wording, axis = "{:g} kbit/s", "bit rate (kbit/s)"
    encoder: ClassVar[str]
    container: ClassVar[str]
    container_options: ClassVar[dict[str, str]] = {}
    rate: ClassVar[int] = SAMPLE_RATE  # at which it works
    delay: ClassVar[int] = 0  # in samples at that rate, where the container does not state it

    def apply(self, clip: Tensor) -> Tensor:
        sent = resample(clip, SAMPLE_RATE, self.rate)
        samples = functional.pad(sent.detach().cpu().nan_to_num().clamp(-1, 1), (0, _SHORTEST)).numpy()
        heard = self._decode(self._encode(samples))[self.delay : self.delay + len(sent)]
        return resample(straight_through(heard.to(sent), sent), self.rate, SAMPLE_RATE)[: len(clip)]

    def _encode(self, samples: np.ndarray) -> bytes:
        file = io.BytesIO()
        with av.open(file, "w", format=self.container, container_options=self.container_options) as container:
            stream = container.add_stream(self.encoder, self.rate, layout="mono", bit_rate=int(1000 * self.setting))
            assert isinstance(stream, av.AudioStream)
            frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts = self.rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return file.getvalue()

    def _decode(self, data: bytes) -> Tensor:
        to_floats = av.AudioResampler("fltp")
        with av.open(io.BytesIO(data), "r", format=self.container) as container:
            frames = [own for frame in container.decode(audio=0) for own in to_floats.resample(frame)]
        samples = torch.from_numpy(np.concatenate([frame.to_ndarray()[0] for frame in frames]))
        return resample(samples, frames[0].sample_rate, self.rate)  # Opus always decodes at 48 kHz


@dataclass(frozen=True)
class Mp3(_Codec):
    """MP3, through LAME."""

    name, family = "mp3", "MP3"
    ladder = (32, 16, 8)
    encoder, container = "libmp3lame", "mp3"
    # LAME's 576 and the decoder's 529. The file gets no header that would state it, because some versions of FFmpeg
    # write a wrong one there.
    delay = 1105
    container_options: ClassVar[dict[str, str]] = {"write_xing": "0"}
    setting: float = 32

    def __post_init__(self) -> None:
        if self.setting not in _MP3_RATES:
            raise InputError(f"mp3 has no rate of {self.setting:g} kbit/s; choose from {str(_MP3_RATES)[1:-1]}")


@dataclass(frozen=True)
class Opus(_Codec):
    """Opus, the codec of internet calls and voice messages."""

    name, family = "opus", "Opus"
    ladder = (24, 12, 6)
    encoder, container = "libopus", "ogg"
    setting: float = 16

    def __post_init__(self) -> None:
        check_number("opus's rate in kbit/s", self.setting, at_least=6, at_most=128)


@dataclass(frozen=True)
class Aac(_Codec):
    """AAC-LC, the codec of videos and of phones' recorders."""

    name, family = "aac", "AAC"
    ladder = (32, 16, 12)
    encoder, container = "aac", "mp4"
    setting: float = 32

    def __post_init__(self) -> None:
        check_number("aac's rate in kbit/s", self.setting, at_least=12, at_most=64)


@dataclass(frozen=True)
class G722(_Codec):
    """G.722, the codec of wideband desk phones."""

    name, family, wording, axis = "g722", "G.722", "64 kbit/s", ""
    takes_setting = False
    encoder, container = "g722", "g722"
    delay = 22  # of the filters that split the band and join it again


@dataclass(frozen=True)
class G711(_Codec):
    """G.711: eight bits of mu-law at 8 kHz."""

    name, family, wording, axis = "g711", "G.711", "64 kbit/s", ""
    takes_setting = False
    encoder, container, rate = "pcm_mulaw", "au", 8000


@dataclass(frozen=True)
class Telephone(G711):
    """A landline: the band from 300 to 3400 Hz, and then G.711."""

    name, family, wording = "telephone", "telephone line", "300-3400 Hz"

    def apply(self, clip: Tensor) -> Tensor:
        low, high = (low_pass_response(edge, _TELEPHONE_SLOPE) for edge in _TELEPHONE_BAND)
        return super().apply(filtered(clip, high - low))
