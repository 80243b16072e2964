import os

import av
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from hypothesis import given
from hypothesis import strategies as st

from mishear.core import decoding
from mishear.core.audio import audio_seconds, decode_wav, encode_wav, read_audio, resample
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.core.stft import Stft


def tone(rate, channels):
    return np.tile(0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)[:, None], channels).astype("float32")


def assert_is_the_tone(path):
    audio = read_audio(path)
    assert audio.dtype == torch.float32
    assert audio.shape == (pytest.approx(16000, abs=800),)
    assert audio_seconds(path) == pytest.approx(len(audio) / 16000, abs=1e-4)
    assert int(torch.fft.rfft(audio).abs().argmax()) * 16000 / len(audio) == pytest.approx(440, abs=2)
    assert float(audio[4000:12000].std()) == pytest.approx(0.5 / 2**0.5, rel=0.06)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 16000, 1, "PCM_16"),
        ("a.WAV", 44100, 2, "PCM_24"),
        ("a.wav", 8000, 1, "ULAW"),
        ("a.wav", 96000, 6, "FLOAT"),
        ("a.flac", 22050, 2, "PCM_16"),
        ("a.aiff", 11025, 1, "PCM_16"),
        ("a.mp3", 44100, 2, "MPEG_LAYER_III"),
        ("a.ogg", 32000, 2, "VORBIS"),
        ("a.ogg", 48000, 1, "OPUS"),
    ],
)
def test_any_format_rate_and_channel_count_loads(tmp_path, name, rate, channels, subtype):
    soundfile.write(tmp_path / name, tone(rate, channels), rate, subtype)
    assert_is_the_tone(tmp_path / name)


@pytest.mark.parametrize(("name", "codec", "rate"), [("memo.m4a", "aac", 44100), ("call.webm", "libopus", 48000)])
def test_phone_and_browser_recordings_load(tmp_path, name, codec, rate):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(tone(rate, 2).T.copy(), "fltp", "stereo")
        frame.rate = rate
        container.mux(stream.encode(frame) + stream.encode(None))
    assert_is_the_tone(tmp_path / name)


@pytest.mark.parametrize("read", [read_audio, audio_seconds])
@pytest.mark.parametrize(
    "name",
    ["text.wav", "text.m4a", "text.raw", "cut.flac", "cut.wav", "holed.flac", "empty.wav", "nan.wav", "gone.wav"],
)
def test_an_unreadable_file_is_named(tmp_path, read, name):
    for text_file in ("text.wav", "text.m4a", "text.raw"):
        (tmp_path / text_file).write_text("not audio")
    for suffix in ("wav", "flac"):
        soundfile.write(tmp_path / f"whole.{suffix}", tone(48000, 1), 16000)
        whole = (tmp_path / f"whole.{suffix}").read_bytes()
        (tmp_path / f"cut.{suffix}").write_bytes(whole[:6000])
        (tmp_path / f"holed.{suffix}").write_bytes(whole[:6000] + bytes(300) + whole[6300:])
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    soundfile.write(tmp_path / "nan.wav", np.array([0, np.nan]), 16000, "FLOAT")
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize("declared", [0xFFFFFFFF, 0x7FFFF000, 32044])
def test_a_wav_from_a_pipe_or_a_sloppy_recorder_is_not_taken_for_a_cut_one(tmp_path, declared):
    soundfile.write(tmp_path / "a.wav", tone(16000, 1), 16000)
    data = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:40] + declared.to_bytes(4, "little") + data[44:])
    assert_is_the_tone(tmp_path / "a.wav")


def test_a_float_file_past_full_scale_is_scaled_not_clipped(tmp_path):
    soundfile.write(tmp_path / "loud.wav", np.array([0.0, 1000.0, -4000.0]), 16000, "FLOAT")
    assert read_audio(tmp_path / "loud.wav").tolist() == [0, 0.25, -1]


def test_wav_keeps_every_16_bit_value_and_rounds_to_the_nearest():
    steps = torch.arange(-32768, 32768) / 32768
    for offset in (0, 1e-5, -1e-5):
        assert torch.equal(decode_wav(encode_wav(steps + offset)), steps)
    assert decode_wav(encode_wav(torch.tensor([2.0, -2.0]))).tolist() == [32767 / 32768, -1]


@given(st.lists(st.integers(161, 3000), min_size=1, max_size=3))
def test_ragged_stft_equals_torch_on_each_clip_and_inverts(lengths):
    torch.manual_seed(0)
    audio, stft = Waveforms.from_clips([torch.randn(length) for length in lengths]), Stft()
    spectrum = stft.analyze(audio)
    for row, clip in zip(spectrum, audio.clips(), strict=True):
        expected = torch.stft(clip, 320, 160, window=torch.hamming_window(320), return_complex=True)
        torch.testing.assert_close(row[:, : expected.shape[1]], expected, atol=1e-4, rtol=0)
        assert not row[:, expected.shape[1] :].any()
    torch.testing.assert_close(stft.synthesize(spectrum, audio), audio.samples, atol=1e-4, rtol=0)


def test_stft_of_an_8_khz_model_resamples_both_ways():
    audio = Waveforms.from_clips([torch.from_numpy(tone(16000, 1))[:15999, 0]])
    stft = Stft(size=160, hop=80, sample_rate=8000)
    spectrum = stft.analyze(audio)
    assert spectrum.shape == (1, 81, 101) == (1, stft.bins, int(stft.frame_counts(audio.lengths)))
    assert int(spectrum.abs().sum(2).argmax()) == round(440 / 50)
    restored = stft.synthesize(spectrum, audio)
    torch.testing.assert_close(restored[:, 100:-100], audio.samples[:, 100:-100], atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("rate", "channels", "size", "limit"),
    [(8000, 1, 2 * 10**8, "3 hours"), (192_000, 8, 3 * 10**9, "1,100,000,000 samples"), (8000, 1, 5 * 10**9, "4 GB")],
)
def test_audio_past_a_limit_is_refused_undecoded(refused, tmp_path, monkeypatch, rate, channels, size, limit):
    path = tmp_path / "long.wav"
    soundfile.write(path, np.zeros((1, channels)), rate)
    path.write_bytes(path.read_bytes()[:40] + b"\xff" * 4)  # as long as the file, which is a hole
    os.truncate(path, size)
    monkeypatch.delattr(decoding.TrackReader, "add")
    line = refused("transcribe", path, "--recognizer", "ds2-an4")
    assert "long.wav" in line
    assert limit in line


@pytest.mark.parametrize(
    ("rate", "new_rate"), [(44100, 16000), (48000, 16000), (8000, 16000), (16000, 7975), (22050, 16000), (107, 100)]
)
def test_resampling_gives_the_very_samples_of_torchaudios(speech, rate, new_rate):
    for audio in speech.audio, speech.audio[1, :4321], speech.audio[0, :1]:
        theirs = torchaudio.functional.resample(audio, rate, new_rate, lowpass_filter_width=16)
        assert torch.equal(resample(audio, rate, new_rate), theirs)
