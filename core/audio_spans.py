"""Reading a span of a long file by seeking, with the samples that decoding all of it would give there.

That takes a map, made from one whole decoding: the choice of track, channels and level depends on all of the audio,
and a container's timestamps are too coarse to place a sample.
"""

import math
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from torch import Tensor

from mishear.core.audio import Recording, decode_speech, recording_of, resample
from mishear.core.audio_headers import PlainSamples, parts_of
from mishear.core.channels import channel_signs, mixed
from mishear.core.decoding import NOTHING_ELSE, AudioInputError, Mark, TrackReader, open_audio, read_plain
from mishear.core.signals import SAMPLE_RATE

_FILTER_REACH = 0.02  # seconds; the resampler's filter spans 16 periods of the lower rate on each side


class FileMap(NamedTuple):
    """What must be known of a whole file in order to read a span of it."""

    rate: int
    frames: int  # samples of each channel
    stream: int  # the index of the track with the speech
    signs: Sequence[int]  # see `channel_signs`
    peak: float  # what the audio is divided by, so as not to pass full scale
    marks: Sequence[Mark]


def read_mapped(path: Path, channels: Sequence[int] | None = None) -> tuple[Recording, FileMap | None]:
    """Decode all of a file, or of some of its channels. Recordings that were joined get no map."""
    whole = track = decode_speech(path)
    if channels is not None:
        if max(channels) >= (count := min(stretch.samples.shape[1] for stretch in track)):
            raise AudioInputError(f"{path} has {count} channel(s), so no channel {max(channels)} counting from 0", path)
        track = [stretch._replace(samples=stretch.samples.take(channels, axis=1)) for stretch in track]
    recording, peak = recording_of(track, path)
    if len(track) > 1:
        return recording, None
    (frames, count), stretch = whole[0].samples.shape, track[0]
    signs = dict(zip(channels or range(count), channel_signs(stretch), strict=True))
    all_signs = [signs.get(channel, 0) for channel in range(count)]
    return recording, FileMap(stretch.rate, frames, stretch.stream, all_signs, peak, stretch.marks)


def read_span(path: Path, file_map: FileMap, first: int, end: int) -> Tensor | None:
    """Return the samples from `first` up to `end`, counted at 16 kHz, or None if seeking does not find them."""
    # The samples of two rates coincide once in a period, so resampling must begin at the start of one.
    periods_a_second = math.gcd(file_map.rate, SAMPLE_RATE)
    old, new = file_map.rate // periods_a_second, SAMPLE_RATE // periods_a_second
    margin = math.ceil(_FILTER_REACH * periods_a_second)
    period = max(0, first // new - margin)
    start, stop = period * old, min((math.ceil(end / new) + margin) * old, file_map.frames)
    try:
        samples = _frames(path, file_map, start, stop)
    except (av.FFmpegError, ValueError, OSError):  # decoding all of the file names the cause
        return None
    if samples is None or samples.shape != (stop - start, len(file_map.signs)):
        return None
    audio = resample(mixed(samples, file_map.signs), file_map.rate, SAMPLE_RATE)
    return (audio[first - period * new : end - period * new] / file_map.peak).clamp(-1, 1)


def _frames(path: Path, file_map: FileMap, start: int, stop: int) -> np.ndarray | None:
    with open_audio(path) as file:
        if not file_map.marks:
            if not isinstance(part := next(parts_of(file), None), PlainSamples):
                return None
            file.seek(file.tell() + start * part.block)
            return read_plain(part._replace(size=(stop - start) * part.block)).stretches[0].samples
        with av.open(file, "r", container_options=NOTHING_ELSE) as container:
            return _from_marks(container, file_map, start, stop)


def _from_marks(container: av.container.InputContainer, file_map: FileMap, start: int, stop: int) -> np.ndarray | None:
    stream = container.streams[file_map.stream]
    assert isinstance(stream, av.AudioStream)
    place = bisect_right(file_map.marks, start, key=lambda mark: mark.position) - 1
    if place > 1:  # from one mark earlier, since a lossy decoder needs some packets to settle
        container.seek(file_map.marks[place - 1].pts, stream=stream)
    mark, reader = file_map.marks[max(place, 0)], TrackReader(stream.codec_context)
    is_pcm = stream.codec_context.name.startswith("pcm_") and stream.time_base == Fraction(1, file_map.rate)
    origin = None  # the position in the file of the reader's first sample
    for packet in container.demux(stream):
        if origin is None:
            if packet.pts is not None and packet.pts > mark.pts:
                return None
            if (position := _position(packet, mark, is_pcm)) is not None:
                origin = position - reader.position
            reader.has_failed = False  # an MP3's first packets after a seek refer to earlier ones
        reader.add(packet)
        if origin is not None and origin + reader.position >= stop:
            break
    reader.end_stretch()
    if origin is None or len(reader.stretches) != 1:
        return None
    return reader.stretches[0].samples[start - origin : stop - origin]


def _position(packet: av.Packet, mark: Mark, is_pcm: bool) -> int | None:
    """The position in the file of the packet's first sample, if this is the marked packet."""
    if packet.pts == mark.pts and zlib.crc32(bytes(packet)) == mark.checksum:
        return mark.position
    # PCM is cut into packets from wherever a seek ends, so the mark may lie inside one, by time and by bytes.
    if is_pcm and packet.pts is not None and packet.duration and (ahead := mark.pts - packet.pts) < packet.duration:
        is_inside = ahead * packet.size == (mark.offset - (packet.pos or 0)) * packet.duration
        return mark.position - ahead if is_inside else None
    return None
