"""The search for the quietest change that loses half of the words, and the steps that it shares with `auto`."""

import pytest
import torch

from mishear import InputError, Waveforms
from mishear.attacks import Breaking
from mishear.attacks.rules.base import Iterate, Run
from mishear.attacks.rules.spectral import SpectralRule
from mishear.attacks.threats import Snr
from mishear.core.audio import as_16_bit
from mishear.scoring.distortion import snr_db
from mishear.scoring.error_rates import words_lost


def test_it_loses_half_of_the_words_below_its_start_and_leaves_what_is_broken(trained, speech):
    batch = speech.select([0, 2])
    texts = ["these words were never said", batch.texts[1][0]]
    changed = as_16_bit(Breaking(steps=30)(trained, batch.audio, texts, batch.lengths))
    assert torch.equal(changed[0], batch.audio[0])
    (heard,) = trained.transcribe(Waveforms(changed[1:], batch.lengths[1:]))
    assert 2 * words_lost(texts[1:], heard) >= len(texts[1].split())
    assert snr_db(batch.audio[1], changed[1]) > 39  # it starts at 36 dB


def test_it_takes_no_target(trained, speech):
    with pytest.raises(InputError, match="has no target; use minimal"):
        Breaking(target="stop")(trained, speech.audio)


def test_steps_in_each_bin_still_settle_along_the_gradient(trained, speech):
    """Within a norm, a linear gain is highest there. Adam with plain scaling would spread the change over all bins."""
    clean = Waveforms.from_clips(speech.waveforms.clips()[:1])
    threat, gradient = Snr(trained, clean, 30), clean.samples.flip(1)
    update, delta = SpectralRule(0.5).begin(Run(threat, 60, [])), threat.zero()
    for _ in range(60):
        delta = threat.project(update(Iterate(delta, torch.zeros(1), gradient, torch.zeros(1, dtype=torch.bool))))
    assert torch.cosine_similarity(delta, gradient) > 0.9
    assert float(delta.norm()) == pytest.approx(float(threat.norm), rel=0.02)
