import pytest
import torch

from mishear.core.audio import read_audio
from mishear.datamodules import MixingConfig, MixtureDataModule
from mishear.scoring.separation import si_sdr


@pytest.fixture
def speech(librispeech):
    """Three clips, each as long as a mixture."""
    return [read_audio(path)[8000:24384] for path in sorted(librispeech.glob("dev-clean/*/*/*.flac"))[:3]]


def sources_of(speech, **changes):
    plain = {"seconds": 1.024, "batch_size": 8, "speed": 0, "equalizer_db": 0, "partial_share": 0}
    corpora = [[(clip, "A")] for clip in speech]
    data = MixtureDataModule(corpora, validation=corpora[0], mixing=MixingConfig(**plain | changes))
    batch = next(iter(data.train_dataloader()))
    assert torch.equal(batch.audio, batch.sources.sum(dim=1))
    return batch.sources


def test_unchanged_sources_are_different_clips_at_librimixs_levels(speech):
    sources = sources_of(speech)
    likeness, clips = si_sdr(sources[:, :, None], torch.stack(speech)).max(dim=2)
    assert likeness.min() > 60 and (clips[:, 0] != clips[:, 1]).all()
    levels = 10 * sources.square().mean(dim=2).log10()
    assert -33 <= levels.min() < levels.max() <= -25


def test_a_filter_colours_each_voice_within_its_range(speech):
    sources = sources_of(speech, equalizer_db=6).flatten(0, 1)
    originals = torch.stack(speech)[si_sdr(sources[:, None], torch.stack(speech)).argmax(dim=1)]
    bands = torch.fft.rfft(torch.stack([sources, originals]))[..., 1:].abs().unflatten(2, (64, -1)).sum(dim=3)
    gains = 20 * (bands[0] / bands[1]).log10()
    spans = gains.amax(dim=1) - gains.amin(dim=1)
    assert 3 < spans.min() < spans.max() <= 12


def test_in_a_partial_mixture_one_voice_starts_late_or_stops_early(speech):
    is_silent = sources_of(speech, partial_share=1)[:, :, [0, -1]] == 0
    assert is_silent.sum(dim=2).tolist() == [[1, 0]] * 8
    assert is_silent[:, 0].any(dim=0).all()
