"""Each channel against a measurement that shares no code with it, and the sweeps of `--damage`."""

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from pyroomacoustics.experimental import measure_rt60
from scipy.signal import correlate, fftconvolve, welch

import mishear as api
from mishear.attacks import Auto
from mishear.core.errors import InputError
from mishear.defenses.catalog import describe_channel, parse_channels, parse_damage


def heard(spec, clip):
    (channel,) = parse_channels([spec])
    return channel.apply(clip).numpy()


def snr(clip, changed):
    return 10 * np.log10(np.sum(clip.numpy() ** 2) / np.sum((changed - clip.numpy()) ** 2))


@pytest.fixture
def clip(speech):
    return speech.waveforms.clips()[2]


@pytest.fixture
def hum(tmp_path):
    """A folder with half a second of 1 kHz, at another rate and with another tone on its second channel."""
    (tmp_path / "hum").mkdir()
    tones = 0.1 * np.sin(2 * np.pi * np.outer(np.arange(22050) / 44100, [1000, 3000]))
    soundfile.write(tmp_path / "hum" / "a.wav", tones, 44100)
    return tmp_path / "hum"


@pytest.mark.parametrize("rt60", [0.15, 0.6, 2])
def test_a_room_rings_for_as_long_as_asked(rt60):
    click = torch.zeros(40000).index_fill(0, torch.tensor(100), 1.0)
    assert measure_rt60(heard(f"room:{rt60}", click), 16000, decay_db=30) == pytest.approx(rt60, rel=0.05)


def test_recorded_noise_has_its_snr_and_fills_the_clip(clip, hum):
    noisy = heard(f"background:5@{hum}", clip)
    frequencies, power = welch((noisy - clip.numpy())[-4000:], 16000)
    assert snr(clip, noisy) == pytest.approx(5, abs=0.01)
    assert frequencies[power.argmax()] == 1000 and power[frequencies == 3000] < 1e-4 * power.max()


def test_a_gap_in_recorded_noise_does_not_pass_for_noise(clip, tmp_path):
    soundfile.write(tmp_path / "knock.wav", np.pad(np.hanning(50), 160000), 16000)
    assert snr(clip, heard(f"background:5@{tmp_path / 'knock.wav'}", clip)) == pytest.approx(5, abs=0.01)


def test_an_impulse_response_is_convolved_without_its_delay(clip, tmp_path):
    response = np.zeros(3000)
    response[[10, 200, 900, 2999]] = 0.01, 0.5, -0.6, 0.2
    soundfile.write(tmp_path / "hall.wav", response, 16000, subtype="FLOAT")
    expected = fftconvolve(clip, response)[200 : 200 + len(clip)]
    expected *= np.linalg.norm(clip) / np.linalg.norm(expected)
    np.testing.assert_allclose(heard(f"impulse@{tmp_path / 'hall.wav'}", clip), expected, atol=1e-5)


@pytest.mark.parametrize(("spec", "least_snr"), [("opus:64", 20), ("aac:64", 20), ("g722", 20), ("g711", 15)])
def test_a_codec_delays_nothing(clip, spec, least_snr):
    changed = heard(spec, clip)
    assert correlate(changed, clip).argmax() == len(clip) - 1 and least_snr < snr(clip, changed) < 50


@pytest.mark.parametrize(
    ("spec", "low", "high", "floor_db"),
    [("telephone", 300, 3400, -35), ("lowpass:2000", 0, 2000, -100), ("highpass:2000", 2000, 8000, -100)],
)
def test_a_filter_keeps_its_band_and_nothing_else(spec, low, high, floor_db):
    white = 0.1 * torch.randn(16000, generator=torch.Generator().manual_seed(0))
    both = white.numpy(), heard(spec, white)
    spectra = [welch(own[400:-400], 16000, ("kaiser", 14), 1024, detrend=False) for own in both]
    frequencies, gain_db = spectra[0][0], 10 * np.log10(spectra[1][1] / spectra[0][1])
    assert abs(gain_db[(frequencies > low + 250) & (frequencies < high - 250)]).max() < 0.5
    assert gain_db[(frequencies < low - 250) | (frequencies > high + 300)].max() < floor_db


def test_speed_pitch_and_gain_are_torchaudios(clip):
    faster, _ = torchaudio.functional.speed(clip, 16000, 1.25)
    assert len(faster) == pytest.approx(len(clip) / 1.25, abs=1) and snr(faster, heard("speed:1.25", clip)) > 30
    assert np.array_equal(torchaudio.transforms.Vol(100)(clip), heard("gain:40", clip))
    assert snr(torchaudio.functional.pitch_shift(clip, 16000, -12), heard("pitch:-12", clip)) > 25


def test_an_attack_goes_through_a_change_of_length(trained, speech):
    attack = Auto(threat="snr", eps=30, steps=3, through=["speed:1.3"], seed=0)
    changed = attack(trained.recognizer, speech.audio[:1], speech.texts[:1], lengths=speech.lengths[:1])
    path, clean = trained.behind(*parse_channels(["speed:1.3"])), speech.select([0])
    before, after = (path.loss(own.waveforms, clean.texts) for own in (clean, clean._replace(audio=changed)))
    assert after > before + 1


def test_keys_are_described_in_words():
    assert describe_channel("noise:10") == ("white noise", "10 dB SNR", 10.0, "SNR (dB)")
    assert describe_channel("background:-5@a@#1#0badf00d") == ("recorded noise from a@#1", "-5 dB SNR", -5, "SNR (dB)")
    assert describe_channel("telephone") == ("telephone line", "300-3400 Hz", None, "")
    for unknown in "warp:9", "noise:loud", "noise", "":
        assert describe_channel(unknown) == (unknown, "", None, "")
    assert all(describe_channel(str(channel)).setting for channel in parse_damage([]))


def test_bad_channels_are_named(hum, tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros(100), 16000)
    (tmp_path / "other" / "hum").mkdir(parents=True)
    for specs, cause in [
        (["background:10"], "form background:10@FILE_OR_FOLDER"),
        (["telephone:8"], "form telephone$"),
        ([f"noise@{hum}"], "form noise:30$"),
        (["noise:10,"], "needs a number"),
        (["room:1,3"], "at most 2"),
        (["impulse@nowhere"], "no file or folder nowhere"),
        ([f"impulse@{tmp_path / 'other'}"], "named like audio"),
        ([f"impulse@{tmp_path}"], "silent.wav is silent"),
    ]:
        with pytest.raises(InputError, match=cause):
            parse_damage(specs)
    soundfile.write(tmp_path / "other" / "hum" / "b.wav", np.hanning(50), 16000)
    with pytest.raises(InputError, match="rename one"):
        parse_damage([f"impulse@{hum}", f"impulse@{tmp_path / 'other' / 'hum'}"])
    with pytest.raises(InputError, match="speed moves a mixture"):
        api.evaluate("ds2-sample", "sample", separator="convtasnet-small", survive="speed")
    assert {own.name for own in parse_damage([])} - {own.name for own in parse_damage([], for_mixtures=True)} == {
        "speed",
        "pitch",
        "echo",
    }


def test_damage_is_scored_on_clean_audio_and_a_resume_notices_other_files(mishear, manifest, hum, read_rows):
    out = hum.parent / "run"
    options = "--recognizer", "ds2-an4", "--data", manifest, "--attack", "fgsm", "--eps", 0.1, "--checks", 0
    damage = "--damage", "noise:90,-20", "speed", f"background:0@{hum}"
    mishear("evaluate", *options, *damage, "--survive", "g711", "--out", out)

    def survival(eps):
        return {row["id"]: row["survival"] for row in read_rows(out) if row["eps"] == eps}

    assert list(map(list, survival(0.1).values())) == [["g711"]] * 3 and len(whole := survival(0)) == 3
    keys = ["noise:90", "noise:-20", "speed:0.7", "speed:0.85", "speed:1.15", "speed:1.3", "background:0@hum", "g711"]
    for row in (row for row in read_rows(out) if row["eps"] == 0):
        assert [key.partition("#")[0] for key in row["survival"]] == keys
        assert row["survival"]["noise:90"] == row["hypotheses"] != row["survival"]["noise:-20"]
    (out / "results.jsonl").write_text("".join((out / "results.jsonl").read_text().splitlines(keepends=True)[:1]))
    mishear("evaluate", "--out", out, "--resume")
    assert survival(0) == whole
    soundfile.write(hum / "a.wav", np.hanning(50), 16000)
    assert "the audio of background@hum was" in mishear("evaluate", "--out", out, "--resume", status=2).err
