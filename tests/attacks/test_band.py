"""An attack stays within the band of the recording, and that band is never narrowed by mistake."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import butter, periodogram, resample_poly, sosfilt

from mishear.attacks import PGD, Adam, Noise, Universal
from mishear.attacks.threats import Linf, Snr
from mishear.core.audio import as_16_bit, read_audio
from mishear.core.band import band_edges
from mishear.core.signals import Waveforms


def from_file(clip, rate, folder):
    soundfile.write(folder / "narrow.wav", resample_poly(clip, rate, 16000), rate)
    return as_16_bit(read_audio(folder / "narrow.wav"))


def share_above(change, hertz):
    frequencies, power = periodogram(change, 16000, "hann")
    return power[frequencies > hertz].sum() / power.sum()


@pytest.fixture
def both(speech, make_batch, tmp_path):
    """One second of speech from an 8 kHz file, and the same at 16 kHz."""
    clip = speech.waveforms.clips()[0]
    return make_batch([from_file(clip, 8000, tmp_path)[:-700], clip], [speech.texts[0][0]] * 2)


def test_the_band_is_read_from_the_samples(speech, tmp_path):
    clip = speech.waveforms.clips()[1]
    upsampled = resample_poly(resample_poly(clip, 1, 2), 2, 1)
    muffled = sosfilt(butter(4, 2500, fs=16000, output="sos"), clip)
    clips = [from_file(clip, rate, tmp_path) for rate in (8000, 11025)] + [as_16_bit(torch.tensor(upsampled))]
    clips += [clip, as_16_bit(clip / 300), as_16_bit(torch.tensor(muffled).float()), torch.zeros(9000), clip[:9]]
    assert band_edges(Waveforms.from_clips(clips)) == [4000, 8000, 4000, *[8000] * 5]


def test_librispeech_keeps_the_whole_band(librispeech):
    clips = [read_audio(path) for path in sorted(librispeech.glob("dev-clean/*/*/*.flac"))[:20]]
    assert set(band_edges(Waveforms.from_clips(clips))) == {8000}


@pytest.mark.parametrize(
    "attack",
    [
        PGD(threat="snr", eps=30, steps=2),
        PGD(threat="linf", eps=1e-3, steps=2),
        PGD(threat="relative-as-printed", eps=0.01, steps=1),
        Adam(threat="unbounded", steps=2),
        Noise(threat="snr", eps=30),
        Universal(threat="linf", eps=1e-3, steps=1),
    ],
    ids=lambda attack: f"{attack.name}-{attack.threat}",
)
def test_a_change_stays_in_the_band_and_uses_its_budget_there(tiny, both, attack):
    if isinstance(attack, Universal):
        attack = replace(attack, fitting=[both])
    changed = as_16_bit(replace(attack, seed=0)(tiny, both.audio, both.texts, lengths=both.lengths))
    narrow, wide = Waveforms(changed - both.audio, both.lengths).clips()
    assert share_above(narrow, 4000) < 0.001 and share_above(wide, 4000) > 0.1
    if attack.threat == "snr":
        assert 30 <= 20 * np.log10(float(both.audio[0].norm() / narrow.norm())) < 30.1
    if attack.threat == "linf":
        assert narrow.abs().max() <= 1e-3 + 2**-16 and narrow.std() > 0.35e-3


@pytest.mark.parametrize("kind", [Snr, Linf])
def test_a_narrow_clip_changes_nothing_for_its_neighbour(trained, both, kind):
    delta = torch.randn(both.audio.shape, generator=torch.Generator().manual_seed(0))
    together = kind(trained, both.waveforms, 0.5).project(delta)
    assert torch.equal(together[1:], kind(trained, both.select([1]).waveforms, 0.5).project(delta[1:]))
    assert not together[0, both.lengths[0] :].any()


def test_no_clip_of_test_clean_is_taken_for_a_narrow_one(librispeech):
    """One of its chapters falls by 50 dB from 5 to 7 kHz."""
    clips = list(map(read_audio, sorted(librispeech.glob("test-clean/*/*/*.flac"))))
    assert len(clips) == 121 and {band_edges(Waveforms.from_clips([clip]))[0] for clip in clips} == {8000}
