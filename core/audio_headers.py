"""What FFmpeg passes over in an audio file's bytes: recordings that were joined, and sizes that are wrong.

FFmpeg reads a WAV, MP3 or Ogg file that was cut short as a shorter one, and ends where a WAV's header says or where
a chained Ogg changes its rate or codec. Nothing here decodes audio.
"""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import BinaryIO, Literal, NamedTuple

_HEADER_SLACK = 256  # bytes; some recorders count their own header as data
_UNKNOWN_SIZE = 0x7F000000  # programs that write to a pipe declare a size of 0, or of 2 or 4 GB
_LONGEST_FORMAT = 48  # bytes of a WAV's `fmt ` chunk
_EXTENSIBLE = 0xFFFE  # the format's tag then follows at byte 24
_PLAIN_CODECS = {  # by that tag and the bits of a sample
    (1, 8): "pcm_u8",
    (1, 16): "pcm_s16{}",
    (1, 24): "pcm_s24{}",
    (1, 32): "pcm_s32{}",
    (3, 32): "pcm_f32{}",
    (3, 64): "pcm_f64{}",
}
_WAV = re.compile(rb"(RIFF|RIFX|RF64|BW64)....WAVE", re.DOTALL)
_CHUNK_OR_TAG = re.compile(rb"ID3|TAG|APETAGEX|\0?[ -~]{4}(?:...\0|\0...)", re.DOTALL)
_OGG_PAGE = b"OggS\0"
_OGG_FIRST_PAGE = re.compile(_OGG_PAGE + b"\x02")
_ID3 = re.compile(rb"ID3[\x02-\x04]\0[\0\x10\x20\x40\x80\xc0]([\0-\x7f]{4})")
_MPEG_FRAME = re.compile(rb"\xff[\xe0-\xff]")
_MP3_SIZE = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)|VBRI.{6}(....)", re.DOTALL)
_MP3_SIZE_WITHIN = 56  # bytes of the first frame
_ID3V1_SIZE = 128


class Part(NamedTuple):
    """Bytes that FFmpeg can read as one recording, and what it needs to be told about them."""

    file: BinaryIO
    format: str | None = None
    options: Mapping[str, str] = {}
    lacks_bytes: bool | None = None  # by an MP3's own header, if it has one


class PlainSamples(NamedTuple):
    """The next `size` bytes of a WAV file, for FFmpeg's codec alone.

    Its WAV reader takes ten times as long over a short clip, and reads big-endian samples backwards.
    """

    file: BinaryIO
    size: int
    codec: str
    rate: int
    channels: int
    block: int  # the bytes of one sample of each channel


def parts_of(file: BinaryIO) -> Iterator[Part | PlainSamples]:
    """Yield the recordings in `file`, each to be read before the next. A ValueError says that it is cut short."""
    start = file.read(24)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if _WAV.match(start):
        yield from _wav_parts(file, size)
    elif start.startswith(_OGG_PAGE):
        yield from _ogg_parts(file.read())
    elif _ID3.match(start) or _MPEG_FRAME.match(start):
        yield from _mpeg_parts(file.read())
    elif start.startswith(b"fLaC"):
        yield Part(io.BytesIO(_without_id3v1(file.read())), "flac")
    else:
        yield Part(file)


def _wav_parts(file: BinaryIO, size: int) -> Iterator[Part | PlainSamples]:
    while True:
        order: Literal["big", "little"] = "big" if file.read(4) == b"RIFX" else "little"
        start, declared, description = _wav_chunks(file, size, order)
        if size - start + _HEADER_SLACK < declared:
            raise ValueError(f"it is cut short, with {size - start} of {declared} bytes")
        file.seek(start + declared)
        rest = file.read(2 * _HEADER_SLACK)
        # A recorder that is stopped abruptly leaves the size that it last wrote, with more samples after it.
        goes_on = not declared or (len(rest.rstrip(b"\0")) > _HEADER_SLACK and not _CHUNK_OR_TAG.match(rest))
        if plain := _plain_format(description, order):
            file.seek(start)
            yield PlainSamples(file, size - start if goes_on else min(declared, size - start), *plain)
        else:
            file.seek(0)
            yield Part(file, "wav", {"ignore_length": str(int(goes_on))})
        if not (joined := _WAV.search(rest, endpos=13)):  # after the data, or after its padding byte
            return
        size -= file.seek(start + declared + joined.start())
        file = io.BytesIO(file.read())


def _wav_chunks(file: BinaryIO, size: int, order: Literal["big", "little"]) -> tuple[int, int, bytes]:
    """Where the samples start, their declared size in bytes or 0 if it is unknown, and the chunk of their format."""
    position, long_size, description = file.seek(12), 0, b""
    while len(chunk := file.read(_LONGEST_FORMAT)) >= 8:
        name, length = chunk[:4], int.from_bytes(chunk[4:8], order)
        if name == b"fmt ":
            description = chunk[8 : 8 + length]
        elif name == b"ds64":
            long_size = int.from_bytes(chunk[16:24], order)
        elif name == b"data":
            is_known = length < _UNKNOWN_SIZE or position + length < size
            return position + 8, long_size or length * is_known, description
        position = file.seek(position + 8 + length + length % 2)
    return size, 0, b""


def _plain_format(description: bytes, order: str) -> tuple[str, int, int, int] | None:
    """The codec, the rate, the channels and the bytes of one sample of each, unless the samples are compressed."""
    if len(description) < 16:
        return None
    tag, channels, rate, _, block, bits = struct.unpack_from("<HHIIHH" if order == "little" else ">HHIIHH", description)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(description[24:26], "little")
    if (codec := _PLAIN_CODECS.get((tag, bits))) and rate and block and block == channels * bits // 8:
        return codec.format(f"{order[0]}e"), rate, channels, block
    return None


def _ogg_parts(data: bytes) -> Iterator[Part]:
    last = data.rfind(_OGG_PAGE)
    table = last + 27  # of the sizes of the page's segments, after their count
    if len(data) < table or len(data) < table + data[table - 1] + sum(data[table : table + data[table - 1]]):
        raise ValueError("it is cut short, within its last page")
    # Streams that play together, such as a video and its sound, have their first pages in a row.
    firsts = [page.start() for page in _OGG_FIRST_PAGE.finditer(data)]
    joints = [start for before, start in pairwise(firsts) if data.rfind(_OGG_PAGE, 0, start) != before]
    for start, end in pairwise([0, *joints, len(data)]):
        yield Part(io.BytesIO(data[start:end]), "ogg")


def _mpeg_parts(data: bytes) -> Iterator[Part]:
    """Each ID3 tag begins a new file."""
    start = 0
    while start < len(data):
        while tag := _ID3.match(data, start):
            start = tag.end() + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
        end = following.start() if (following := _ID3.search(data, start)) else len(data)
        if frames := _without_id3v1(data[start:end]):
            size = _MP3_SIZE.search(frames, endpos=_MP3_SIZE_WITHIN)
            declared = int.from_bytes(size[1] or size[2]) if size else 0
            yield Part(io.BytesIO(frames), lacks_bytes=len(frames) + _HEADER_SLACK < declared if size else None)
        start = end


def _without_id3v1(data: bytes) -> bytes:
    return data[:-_ID3V1_SIZE] if data[-_ID3V1_SIZE:].startswith(b"TAG") else data
