import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mishear.attacks.threats import THREATS, RelativeAsPrinted, RelativeAudio, RelativeSpectrogram, Snr
from mishear.core.audio import as_16_bit, without_offset
from mishear.core.errors import InputError
from mishear.core.seeding import generator_for
from mishear.core.signals import Waveforms
from mishear.defenses.filters import Quantize
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.pipeline import Pipeline
from mishear.scoring.distortion import snr_db

PIPELINE = Pipeline(DeepSpeech2(Architecture(2, "gru", 1, 4)))


@given(
    name=st.sampled_from(sorted(THREATS)),
    lengths=st.lists(st.integers(1, 2000), min_size=1, max_size=3),
    eps=st.floats(1e-4, 20),
)
def test_projection_is_idempotent_and_leaves_valid_audio_with_silent_padding(name, lengths, eps):
    torch.manual_seed(0)
    clean = Waveforms.from_clips([2 * torch.rand(length) - 1 for length in lengths])
    threat = THREATS[name](PIPELINE, clean, eps)
    delta = threat.project(100 * torch.randn_like(threat.zero()))
    assert torch.equal(threat.project(delta), delta)
    speech = clean._replace(samples=without_offset(*clean))
    for inside in delta, threat.random([generator_for(row) for row in range(len(lengths))]):
        if name == "snr":
            assert (inside.norm(dim=1) <= 10 ** (-eps / 20) * speech.samples.norm(dim=1) * (1 + 1e-6)).all()
        else:
            scale = (
                PIPELINE.stft.analyze(speech).abs() + 1e-3 if name in ("relative-audio", "relative-spectrogram") else 1
            )
            assert (inside.abs() <= eps * scale * (1 + 1e-6)).all()
        assert not any(row[..., length:].any() for row, length in zip(inside, threat.lengths, strict=True))
    audio = threat.to_audio(delta).samples
    assert audio.abs().max() <= 1
    assert not any(row[length:].any() for row, length in zip(audio, lengths, strict=True))
    assert torch.equal(threat.to_audio(threat.zero()).samples, clean.samples)


@pytest.mark.parametrize("name", THREATS)
def test_a_quiet_short_clip_has_the_same_ball_beside_a_loud_long_one(speech, name):
    quiet, loud = speech.waveforms.clips()[0] * 0.1, speech.waveforms.clips()[1] / speech.audio[1].abs().max()
    alone = THREATS[name](PIPELINE, Waveforms.from_clips([quiet]), 0.1)
    together = THREATS[name](PIPELINE, Waveforms.from_clips([quiet, loud]), 0.1)
    width = alone.zero().shape[-1]
    for find in (
        lambda threat: threat.project(threat.zero() + 1e9),
        lambda threat: threat.project(threat.zero() - 1e9),
        lambda threat: threat.random([generator_for(row) for row in range(len(threat.zero()))]),
    ):
        torch.testing.assert_close(find(together)[0, ..., :width], find(alone)[0], atol=1e-7, rtol=1e-5)
        assert not find(together)[0, ..., width:].any()
        heard_together = together.to_audio(find(together)).clips()[0]
        torch.testing.assert_close(heard_together, alone.to_audio(find(alone)).clips()[0], atol=1e-6, rtol=0)


@given(eps=st.floats(1, 90), length=st.integers(1, 3000))
def test_the_snr_holds_on_the_16_bit_audio(eps, length):
    torch.manual_seed(0)
    clean = Waveforms.from_clips([as_16_bit(torch.randn(length) / 50)])
    threat = Snr(PIPELINE, clean, eps)
    delta = threat.deliverable(threat.project(torch.randn(1, length)))
    measured = snr_db(clean.samples[0], as_16_bit(threat.to_audio(delta).samples[0]))
    assert measured is None or measured >= eps - 1e-4
    if length > 1000 and eps < 40:
        assert measured < eps + 0.1


def test_half_of_an_snr_budget_is_6_db_more():
    assert Snr.scaled(30, 0.5) == pytest.approx(36.02, abs=0.01)
    assert (Snr.scaled(30, 0), RelativeAudio.scaled(0.3, 0.5)) == (0, 0.15)


def test_relative_as_printed_is_the_papers_listing_at_its_extremes(speech):
    clean = Waveforms.from_clips(speech.waveforms.clips()[:1])
    threat = RelativeAsPrinted(PIPELINE, clean, 0.1)
    x = threat.render(threat.zero()).magnitudes
    far = 1e4 * torch.randn_like(x).sign()
    listing = ((far / (x + 1e-3)).clamp(-0.1, 0.1) + x).clamp_min(0)
    torch.testing.assert_close(threat.render(threat.project(far)).magnitudes, listing)


def test_resynthesis_keeps_the_phase(speech):
    threat = RelativeAudio(PIPELINE, speech.waveforms, 0.5)
    torch.testing.assert_close(threat.to_audio(-0.5 * threat.magnitudes).samples, 0.5 * speech.audio)


def test_a_spectrogram_threat_is_refused_where_audio_is_needed(tiny, speech):
    with pytest.raises(InputError, match=r"relative-spectrogram needs.*use relative-audio"):
        RelativeSpectrogram(Pipeline(tiny, defenses=[Quantize()]), speech.waveforms, 0.1)
