"""Audio as people's recorders, converters and downloads leave it."""

import io
import socket

import av
import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import correlate, resample_poly

from mishear.attacks.threats import THREATS
from mishear.core.audio import read_audio, read_recording
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.datamodules.catalog import open_corpus
from mishear.scoring.distortion import peak_db, snr_db

SAID = "ONE THREE SEVEN ONE FIVE TWO THREE SIX ELEVEN TWENTY SEVEN FIFTY SEVEN"
HALF = 20_000


@pytest.fixture(scope="module")
def inputs(test_data):
    return test_data / "inputs"


@pytest.fixture(scope="module")
def clip(inputs):
    return soundfile.read(inputs / "whole.wav", dtype="float32", frames=2 * HALF)[0]


def at_rate(samples, rate):
    return resample_poly(samples, rate, 16000).astype("float32")


def by_libsndfile(samples, kind, rate=16000, **options):
    soundfile.write(file := io.BytesIO(), at_rate(samples, rate), rate, format=kind, **options)
    return file.getvalue()


def by_ffmpeg(kind, codec, *tracks, rate=16000, layout="mono", picture_seconds=0, **options):
    with av.open(file := io.BytesIO(), "w", kind, options) as container:
        picture = container.add_stream("mpeg4", 2, width=16, height=16) if picture_seconds else None
        streams = [container.add_stream(codec, rate, layout=layout) for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(
                np.tile(at_rate(samples, rate), (stream.codec_context.channels, 1)), "fltp", layout
            )
            frame.rate, frame.pts = rate, 0
            container.mux(stream.encode(frame) + stream.encode(None))
        if picture:
            black = [av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "uint8")) for _ in range(2 * picture_seconds)]
            container.mux([packet for frame in [*black, None] for packet in picture.encode(frame)])
    return file.getvalue()


def patched(data, marker, distance, number, order="little"):
    place = data.index(marker) + distance
    return data[:place] + number.to_bytes(4, order) + data[place + 4 :]


def hiss(samples):
    return np.random.default_rng(0).normal(0, 0.05, len(samples)).astype("float32")


def read(tmp_path, data, name="clip"):
    (tmp_path / name).write_bytes(data)
    return read_audio(tmp_path / name).numpy()


def assert_holds(audio, clip):
    """Both halves, wherever a codec's delay has put them."""
    assert len(clip) - 16 <= len(audio) < len(clip) + 4000
    for half in clip[:HALF], clip[HALF:]:
        assert correlate(audio, half).max() / (half @ half) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["variable-rate.mp3", "streamed.wav", "from-a-browser.wav", "opposed-channels.flac"])
def test_all_the_words_are_heard(mishear, inputs, name):
    assert len(read_audio(inputs / name)) / 16000 == pytest.approx(7.7, abs=0.04)
    heard = mishear("transcribe", inputs / name, "--recognizer", "ds2-an4").out.split("\t")[1].split()
    assert heard[:3] == SAID.split()[:3] and heard[-2:] == SAID.split()[-2:]


def test_a_file_that_is_cut_short_is_named(refused, inputs):
    line = refused("transcribe", inputs / "cut-short.mp3", "--recognizer", "ds2-an4")
    assert line.endswith("cut-short.mp3: it is cut short, with 4.61 of 7.70 s")


def test_audio_shorter_than_its_manifest_says_is_named(refused, inputs, tmp_path):
    (tmp_path / "m.jsonl").write_text(f'{{"audio_filepath": "{inputs}/whole.wav", "duration": 9.5, "text": "one"}}')
    line = refused("evaluate", "--recognizer", "ds2-an4", "--data", tmp_path / "m.jsonl", "--out", tmp_path / "run")
    assert "whole.wav is cut short, with 7.70 of the 9.5 s" in line


def test_an_snr_is_against_the_speech_and_not_its_offset(mishear, inputs, tmp_path, read_rows):
    options = ["--threat", "snr", "--eps", 40, "--attack", "fgsm", "--text", SAID, "--out", tmp_path]
    mishear("attack", inputs / "offset.flac", "--recognizer", "ds2-an4", *options)
    row, clean = read_rows(tmp_path)[-1], soundfile.read(inputs / "offset.flac")[0]
    change = soundfile.read(tmp_path / row["audio"])[0] - clean
    assert 10 * np.log10(clean.var() / np.mean(change**2)) == pytest.approx(row["snr_db"], abs=1e-3)
    assert 40 <= row["snr_db"] < 40.1


@pytest.mark.parametrize("offset", [0.01, -0.3])
def test_an_offset_changes_no_budget_and_no_measure(trained, clip, offset):
    speech, change = torch.from_numpy(clip - clip.mean()), torch.from_numpy(hiss(clip)) / 100
    for threat in THREATS.values():
        radii = threat(trained, Waveforms.from_clips([speech, speech + offset, speech.repeat(2)]), 0.1).radius
        torch.testing.assert_close(radii[1], radii[0], atol=1e-5, rtol=1e-3)
    for measure in snr_db, peak_db:
        expected = measure(speech, speech + change)
        assert measure(speech + offset, speech + offset + change) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "subtype", "endian"),
    [
        *[("WAV", subtype, "FILE") for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW")],
        *[(kind, "PCM_24", "FILE") for kind in ("WAVEX", "RF64", "FLAC", "AIFF", "W64", "CAF")],
        ("WAV", "PCM_16", "BIG"),
        ("FLAC", "PCM_16", "FILE"),
        ("NIST", "PCM_16", "FILE"),
    ],
)
@pytest.mark.parametrize("gains", [[1], [1, 0.3, 0.6]])
def test_lossless_audio_has_exactly_libsndfiles_samples(clip, tmp_path, kind, subtype, endian, gains):
    data = by_libsndfile(np.outer(clip * 1.1, gains), kind, subtype=subtype, endian=endian)
    expected = torch.from_numpy(soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]).mean(dim=1)
    assert np.array_equal(read(tmp_path, data), expected)


WHOLE = {
    "chained Ogg": lambda x: by_libsndfile(x[:HALF], "OGG") + by_libsndfile(x[HALF:], "OGG"),
    "Ogg of two rates": lambda x: by_libsndfile(x[:HALF], "OGG") + by_libsndfile(x[HALF:], "OGG", 44100),
    "Ogg of two codecs": lambda x: by_libsndfile(x[:HALF], "OGG") + by_ffmpeg("ogg", "libopus", x[HALF:]),
    "joined MP3": lambda x: by_libsndfile(x[:HALF], "MP3") + b"TAG".ljust(128) + by_libsndfile(x[HALF:], "MP3"),
    "MP3 of two rates": lambda x: by_ffmpeg("mp3", "mp3", x[:HALF]) + by_ffmpeg("mp3", "mp3", x[HALF:], rate=44100),
    "AAC of two rates": lambda x: (
        by_ffmpeg("adts", "aac", x[:HALF]) + by_ffmpeg("adts", "aac", x[HALF:], rate=44100, layout="stereo")
    ),
    "MP3 without a header": lambda x: by_libsndfile(x, "MP3").replace(b"Xing", bytes(4)),
    "MP3 that counts too few frames": lambda x: patched(by_libsndfile(x, "MP3"), b"Xing", 8, 20, "big"),
    "MP3 that counts too many frames": lambda x: patched(by_libsndfile(x, "MP3"), b"Xing", 8, 900, "big"),
    "WAV of size 0": lambda x: patched(by_libsndfile(x, "WAV"), b"data", 4, 0),
    "WAV of size 4 GB": lambda x: patched(by_libsndfile(x, "WAV", subtype="ULAW"), b"data", 4, 0xFFFFFFFF),
    "WAV of a stale size": lambda x: patched(by_libsndfile(x, "WAV"), b"data", 4, HALF),
    "WAV with a closing tag": lambda x: by_libsndfile(x, "WAV") + b"LIST" + (20_000).to_bytes(4, "little") * 5001,
    "joined WAV": lambda x: by_libsndfile(x[:HALF], "WAV") + by_libsndfile(x[HALF:], "WAV", 8000),
    "FLAC with a closing tag": lambda x: by_libsndfile(x, "FLAC") + b"TAG".ljust(128),
    "MP3 with a tag in Latin-1": lambda x: by_libsndfile(x, "MP3") + b"TAGCaf\xe9".ljust(128),
    "3GP": lambda x: by_ffmpeg("3gp", "aac", x),
    "live WebM": lambda x: by_ffmpeg("webm", "libopus", x, live="1"),
    "a video that outlasts its sound": lambda x: by_ffmpeg("mp4", "aac", x, picture_seconds=4),
    "a silent first track": lambda x: by_ffmpeg("matroska", "flac", 0 * x, x, picture_seconds=4),
    "hiss on the first track": lambda x: by_ffmpeg("mp4", "aac", hiss(x), x),
    "one channel of six": lambda x: by_libsndfile(np.outer(x, [0, 0, 0, 0, 1, 0]), "WAV"),
    "hiss on the first channel": lambda x: by_libsndfile(np.stack([hiss(x), x], axis=1), "FLAC"),
    "opposed lossy channels": lambda x: by_libsndfile(np.outer(x, [1.05, -0.95]), "OGG"),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_all_the_speech_is_read_whatever_the_suffix(clip, tmp_path, kind):
    data = WHOLE[kind](clip)
    assert_holds(audio := read(tmp_path, data), clip)
    assert np.array_equal(read(tmp_path, data, "clip.ul"), audio)  # the suffix of samples without a header


def test_a_phones_amr_is_read(tmp_path):
    frames = np.random.default_rng(0).bytes(31 * 50)  # 20 ms each at 12.2 kbit/s
    data = b"#!AMR\n" + b"".join(b"\x3c" + frames[start : start + 31] for start in range(0, len(frames), 31))
    assert len(read(tmp_path, data, "memo.amr")) == 16000


def test_two_speakers_keep_their_channels(clip, tmp_path):
    first, second = np.pad(clip[:HALF], (0, HALF)), np.pad(clip[HALF:], (HALF, 0)) / 8
    data = by_libsndfile(np.stack([first, second], axis=1), "WAV", subtype="FLOAT")
    assert np.array_equal(read(tmp_path, data), (first + second) / 2)


@pytest.mark.parametrize(
    "encode",
    [
        *[lambda x, kind=kind: by_libsndfile(x, kind) for kind in ("WAV", "RF64", "FLAC", "MP3", "OGG", "AIFF", "W64")],
        lambda x: by_ffmpeg("ipod", "aac", x),
        lambda x: by_ffmpeg("mp4", "aac", x, movflags="empty_moov"),
        lambda x: by_ffmpeg("webm", "libopus", x),
        lambda x: by_ffmpeg("adts", "aac", x),
    ],
)
@pytest.mark.parametrize("share", [0.6, 0.85])
def test_any_format_that_is_cut_short_is_refused(clip, tmp_path, encode, share):
    data = encode(clip)
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, data[: int(share * len(data))])


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.wav"])
def test_a_playlist_opens_nothing_else(clip, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(by_libsndfile(clip, "MP3"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        for other in "other.mp3", f"http://127.0.0.1:{server.getsockname()[1]}/other.mp3":
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.5,\n{other}\n#EXT-X-ENDLIST\n"
            for text in hls, f"ffconcat version 1.0\nfile {other}\n":
                with pytest.raises(InputError, match="it is not audio"):
                    read(tmp_path, text.encode(), name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_checksum_survives_a_lossless_conversion_and_no_change(clip, tmp_path):
    steps = (clip * 32768).astype("int16")
    for name, samples in ("a.wav", steps), ("a.flac", steps), ("b.wav", steps + (np.arange(len(steps)) == 9)):
        soundfile.write(tmp_path / name, samples, 16000)
    first, converted, changed = (read_recording(tmp_path / name).checksum for name in ("a.wav", "a.flac", "b.wav"))
    assert first == converted != changed


@pytest.mark.parametrize("listing", ["", "list.csv"])
def test_audio_without_a_suffix_is_found_in_a_folder_and_a_spreadsheet(tmp_path, listing):
    for name, text in {"call": "", "call.txt": "go on", "list.csv": "go on,call\n"}.items():
        (tmp_path / name).write_text(text)
    (utterance,) = open_corpus(str(tmp_path / listing)).read("test")
    assert (utterance.path, utterance.texts) == (tmp_path / "call", ("go on",))
