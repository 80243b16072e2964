import numpy as np
import pytest
import torch
from art.attacks.evasion.imperceptible_asr.imperceptible_asr import PsychoacousticMasker

from mishear.core.audio import read_audio
from mishear.datamodules.catalog import open_corpus
from mishear.scoring.distortion import peak_db
from mishear.scoring.masking import HOP, WINDOW, Masking


class ByFrequency(PsychoacousticMasker):
    """ART looks up a masker's Bark value by its place in the list, not by its bin. This repairs that one step."""

    def filter_maskers(self, maskers, masker_idx):
        kept = []
        for level, place in zip(maskers, masker_idx, strict=True):
            if level > self.absolute_threshold_hearing[place]:
                rival = kept.pop() if kept and self.bark[place] - self.bark[kept[-1][1]] < 0.5 else (level, place)
                kept.append(max(rival, (level, place)))
        return np.array([level for level, _ in kept]), np.array([place for _, place in kept], dtype=int)


@pytest.fixture(scope="module")
def clips(utterances, librispeech):
    return [
        read_audio(utterances[1].path),
        read_audio(open_corpus(str(librispeech / "dev-clean")).read("test")[0].path)[:48000],
    ]


def decibels_over(masker, clip):
    theirs = masker.calculate_threshold_and_psd_maximum(clip.numpy())[0].T
    return 10 * Masking(clip).threshold[WINDOW // HOP - 1 :][: len(theirs)].log10().numpy() - theirs


def test_the_threshold_is_arts_once_its_maskers_are_spaced_by_frequency(clips):
    for clip in clips:
        assert np.quantile(np.abs(decibels_over(ByFrequency(), clip)), 0.999) < 0.01


def test_art_itself_drops_a_masker_that_is_15_bark_from_the_next():
    levels, bins = np.array([60.0, 70.0]), np.array([20, 500])
    assert PsychoacousticMasker().filter_maskers(levels, bins)[1].tolist() == [500]
    assert ByFrequency().filter_maskers(levels, bins)[1].tolist() == [20, 500]


def test_the_change_is_scaled_as_the_signal_is(clips):
    """A tone as loud as the peak has 96 dB in its bin, and a quarter of that power in each neighbour."""
    tone, later = torch.zeros(64000), torch.zeros(64000)
    tone[:16000] = later[40000:56000] = (
        0.1 * torch.hann_window(16000) ** 0.1 * torch.sin(torch.arange(16000) * torch.pi / 8)
    )
    masking = Masking(tone)
    assert masking.share_above(later) == pytest.approx(1, abs=1e-3)
    assert masking.share_above(0.01 * tone) < 1e-4
    assert masking.excess(later).item() == pytest.approx(Masking(0.1 * tone).excess(0.1 * later).item(), rel=1e-3)
    frames = masking.threshold.numel()
    assert masking.excess(later).item() == pytest.approx(
        1.5 * 10**9.6 * (float(tone.square().sum()) / 0.005 / HOP) / frames, rel=0.02
    )


def test_a_change_at_either_end_counts_in_full():
    masking, excesses = Masking(torch.zeros(9000).index_fill(0, torch.tensor(4500), 1e-3)), []
    for place in 0, 1500, 8999:
        excesses.append(masking.excess(torch.zeros(9000).index_fill(0, torch.tensor(place), 1.0)).item())
    assert excesses == pytest.approx([excesses[1]] * 3, rel=1e-3)


def test_peak_db_compares_peaks():
    clean = torch.tensor([0.5, -0.1, -0.4])
    assert peak_db(clean, clean + torch.tensor([0.0, 0.005, 0.0])) == pytest.approx(-40, abs=1e-3)
    assert peak_db(clean, clean) is None
