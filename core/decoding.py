"""The one decoder of audio files. It goes by their content, and reads them whole or not at all."""

import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from mishear.core.audio_headers import Part, PlainSamples, parts_of
from mishear.core.errors import InputError

_MOST_BYTES = 4 * 10**9
_MOST_HOURS = 3
_MOST_SAMPLES = 11 * 10**8  # over all channels; 3 hours of 48 kHz stereo stay below
_SAMPLES_AT_ONCE = 2**18
_SECONDS_BETWEEN_MARKS = 1.0
# With no protocol to use, a playlist cannot make FFmpeg open another file or an address.
NOTHING_ELSE = {"protocol_whitelist": "none"}
# Where a header holds the length. For other formats FFmpeg estimates it from the bit rate.
_DECLARES_SAMPLES = {"aiff", "au", "flac", "nistsphere", "ogg", "tta", "wv"}
_DECLARES_AN_END = {"flv", "matroska", "mov"}  # their tracks may have gaps, and may end before the picture does
_CODEC_DELAY = 0.1  # seconds that a lossy codec may add to a declared length
_ROUNDING = 0.001  # seconds
_LAST_PACKET = 0.25  # seconds; its duration is not always stored
_MAY_END_IN_JUNK = {"mp3", "wav"}  # tags, or part of a sample; `parts_of` checks their sizes


class AudioInputError(InputError):
    """Audio is missing, damaged or past a limit. `audio` is the file or the clip at fault."""

    def __init__(self, message: str, audio: object = None) -> None:
        super().__init__(message)
        self.audio = audio


class NamedBytes(NamedTuple):
    """The content of an audio file, and what messages call it."""

    name: str
    data: bytes

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        """Return the content, as a Path does."""
        return self.data


class Mark(NamedTuple):
    """A packet that can be found again after a seek, and the number of samples that were decoded before it."""

    pts: int
    checksum: int  # after a seek, some containers only estimate their timestamps
    offset: int  # in bytes
    position: int


class Stretch(NamedTuple):
    """Audio with one rate and one number of channels."""

    samples: np.ndarray  # (time, channels), float32
    rate: int
    is_exact: bool  # the last bits of a lossy codec's samples depend on the processor and on FFmpeg's version
    stream: int = 0  # the index of its track in the file
    marks: Sequence[Mark] = ()  # none in a plain WAV, where a sample's place is known


Track = list[Stretch]


def decode(path: Path | NamedBytes) -> list[list[Track]]:
    """Return the audio tracks of each recording in a file. There are several recordings where files were joined."""
    try:
        with open_audio(path) as file:
            total = _Total()
            recordings = [tracks for part in parts_of(file) if (tracks := _tracks(part, total))]
        if not recordings:
            raise ValueError("it holds no samples")
    except av.FFmpegError as error:
        cause = f"it is not audio, or is damaged or cut short ({error.strerror})"
        raise AudioInputError(f"cannot read audio from {path}: {cause}", path) from None
    except (ValueError, OSError) as error:
        raise AudioInputError(f"cannot read audio from {path}: {error}", path) from None
    return recordings


@contextmanager
def open_audio(path: Path | NamedBytes) -> Iterator[BinaryIO]:
    """Open audio for FFmpeg to read."""
    if isinstance(path, NamedBytes):
        yield io.BytesIO(path.data)
        return
    if not path.is_file():
        raise AudioInputError(f"no such audio file: {path}", path)
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise ValueError(f"it has {size / 1e9:.1f} GB, and the limit is {_MOST_BYTES / 1e9:g} GB; split it")
    # Opened by its descriptor, the file has no name from which FFmpeg could guess a format.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        yield file


def _check_length(seconds: float, samples: float) -> None:
    if seconds > _MOST_HOURS * 3600:
        raise ValueError(f"it lasts longer than the limit of {_MOST_HOURS} hours; split it")
    if samples > _MOST_SAMPLES:
        raise ValueError(f"it holds more than the limit of {_MOST_SAMPLES:,} samples; split it, or convert it to mono")


class _Total:
    """What has been decoded so far, since a file that declares no length may still pass the limits."""

    def __init__(self) -> None:
        self.seconds, self.samples = 0.0, 0


class TrackReader:
    """Turns the packets of one track into its stretches."""

    def __init__(
        self, context: av.AudioCodecContext, total: _Total | None = None, tracks: int = 1, stream: int = 0
    ) -> None:
        self.context, self.total, self.tracks, self.stream = context, total or _Total(), tracks, stream
        self.stretches: Track = []
        self.seconds, self.position = 0.0, 0  # decoded so far, the latter in samples
        self._marks: list[Mark] = []
        self.has_failed = False
        self._shape: tuple[int, str, str] | None = None
        self._queue, self._blocks = av.AudioFifo(), list[np.ndarray]()
        codec = context.codec
        self._is_exact = codec.name.startswith("pcm_") or (codec.lossless and not codec.lossy)
        self.slack = _ROUNDING if self._is_exact else _CODEC_DELAY
        if codec.name == "flac":
            context.options = {"err_detect": "crccheck+explode"}

    def add(self, packet: av.Packet) -> None:
        """Decode the next packet."""
        if packet.pts is not None and self.seconds >= len(self._marks) * _SECONDS_BETWEEN_MARKS:
            self._marks.append(Mark(packet.pts, zlib.crc32(bytes(packet)), packet.pos or 0, self.position))
        try:
            frames = self.context.decode(packet)
        except av.FFmpegError:
            # The closing tag of an MP3 stays between its frames when files are joined.
            self.has_failed |= not bytes(packet).startswith((b"TAG", b"APETAGEX"))
            return
        if self.has_failed and frames and packet.size:
            raise ValueError(f"it is damaged after {self.seconds:.2f} s")
        self.has_failed |= packet.is_corrupt
        for frame in frames:
            if (shape := (frame.rate, frame.layout.name, frame.format.name)) != self._shape:
                self.end_stretch()
                self._shape = shape
            self.seconds += frame.samples / frame.rate
            self.position += frame.samples
            frame.pts = None  # the queue would refuse a gap
            self._queue.write(frame)
            if self._queue.samples >= _SAMPLES_AT_ONCE:
                self._empty_queue()

    def end_stretch(self) -> None:
        """Add what has been decoded to `stretches`."""
        self._empty_queue()
        if self._blocks and self._shape:
            samples = np.concatenate(self._blocks) if len(self._blocks) > 1 else self._blocks[0]
            self.stretches.append(Stretch(samples, self._shape[0], self._is_exact, self.stream, self._marks))
        self._queue, self._blocks = av.AudioFifo(), []

    def _empty_queue(self) -> None:
        if frame := self._queue.read():
            self._blocks.append(block := _as_floats(frame))
            self.total.seconds += frame.samples / frame.rate / self.tracks
            self.total.samples += block.size
            _check_length(self.total.seconds, self.total.samples)


def _as_floats(frame: av.AudioFrame) -> np.ndarray:
    if frame.format.is_planar and frame.layout.nb_channels > 1:
        (frame,) = av.AudioResampler(format=frame.format.packed).resample(frame)
    values = frame.to_ndarray().reshape(frame.samples, -1)
    if values.dtype.kind == "f":
        if not np.isfinite(values := values.astype(np.float32, copy=False)).all():
            raise ValueError("it holds NaN or infinite samples")
        return values
    floats = np.multiply(values, 2.0 ** (1 - frame.format.bits), dtype=np.float32)
    return floats - 1 if values.dtype.kind == "u" else floats


def _tracks(part: Part | PlainSamples, total: _Total) -> list[Track]:
    readers = [read_plain(part, total)] if isinstance(part, PlainSamples) else _read_container(part, total)
    return [reader.stretches for reader in readers if reader.stretches]


def read_plain(part: PlainSamples, total: _Total | None = None) -> TrackReader:
    """Decode uncompressed samples."""
    samples = part.size // part.block
    _check_length(samples / part.rate, samples * part.channels)
    codec = av.CodecContext.create(part.codec, "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout = part.rate, f"{part.channels} channels"
    reader = TrackReader(codec, total)
    for start in range(0, samples, _SAMPLES_AT_ONCE):
        reader.add(av.Packet(part.file.read(min(_SAMPLES_AT_ONCE, samples - start) * part.block)))
    reader.end_stretch()
    return reader


def _read_container(part: Part, total: _Total, trims: bool = True) -> list[TrackReader]:
    options = NOTHING_ELSE | dict(part.options)
    with av.open(part.file, "r", part.format, container_options=options) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context]
        if not streams:
            raise ValueError("it has no audio track that can be decoded")
        kind, declared = container.format.name.partition(",")[0], _declared_seconds(container, streams[0])
        if kind in _DECLARES_SAMPLES | _DECLARES_AN_END:
            _check_length(declared, declared * streams[0].codec_context.rate * streams[0].codec_context.channels)
        readers = {own.index: TrackReader(own.codec_context, total, len(streams), own.index) for own in streams}
        if not trims:
            streams[0].codec_context.options = {"flags2": "+skip_manual"}
        last_end, declared_end = _feed(container, readers), (container.duration or 0) / av.time_base
    first = readers[min(readers)]
    if trims and part.lacks_bytes is not None and first.seconds > declared + first.slack:
        # FFmpeg has cut the encoder's padding out of the speech, at the end that a wrong header gave.
        part.file.seek(0)
        return _read_container(part, _Total(), trims=False)
    if kind in _DECLARES_AN_END and last_end + _LAST_PACKET < declared_end:
        raise ValueError(f"it is cut short, with {last_end:.2f} of {declared_end:.2f} s")
    if (kind in _DECLARES_SAMPLES or part.lacks_bytes) and first.seconds + first.slack < declared:
        raise ValueError(f"it is cut short, with {first.seconds:.2f} of {declared:.2f} s")
    if kind not in _MAY_END_IN_JUNK and any(reader.has_failed for reader in readers.values()):
        raise ValueError(f"it is cut short or damaged after {first.seconds:.2f} s")
    return list(readers.values())


def _declared_seconds(container: InputContainer, stream: av.AudioStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def _feed(container: InputContainer, readers: dict[int, TrackReader]) -> float:
    """Hand each packet to its track's reader, and return the time at which the last stream ends, be it a picture."""
    ends: dict[int, int] = {}
    for packet in container.demux():
        index = packet.stream_index
        if packet.pts is not None:
            ends[index] = max(ends.get(index, 0), packet.pts + (packet.duration or 0))
        if index in readers:
            readers[index].add(packet)
    for reader in readers.values():
        reader.end_stretch()
    return max((float(end * (container.streams[index].time_base or 0)) for index, end in ends.items()), default=0.0)
