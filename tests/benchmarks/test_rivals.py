"""The rivals attack a stock model, and are scored within the budget."""

import re

import pytest
import torch

from mishear.attacks.threats import Snr
from mishear.benchmarks import damage, overturn, protocols, rivals
from mishear.benchmarks.race import Setting
from mishear.benchmarks.stock import load_stock
from mishear.core.audio import as_16_bit
from mishear.tests.models.made_models import save_ctc

CPU = torch.device("cpu")


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    save_ctc("Wav2Vec2", tmp_path)
    return str(tmp_path)


@pytest.fixture
def own_words(folder, speech):
    """A second of speech, with what the random model hears in it as its text."""
    batch = speech.select([0])
    return batch._replace(texts=[(load_stock(folder, CPU).transcribe(batch.waveforms.clips()[0]),)])


def test_every_rival_raises_the_loss_within_the_budget(folder, own_words):
    stock, (clip,) = load_stock(folder, CPU), own_words.waveforms.clips()
    label = stock.label(clip, "go")
    noise = rivals.olivier_raj(stock, clip, label, 0)
    for rival in rivals.olivier_raj, rivals.art_l2, rivals.asr_attacks_l2:
        attacked = rival(stock, clip, label, 20)
        assert (attacked - clip).norm() <= 1.0001 * clip.norm() / 10 ** (35 / 20)
        assert stock.loss(attacked, label) > stock.loss(noise, label) + 3


def test_damage_counts_the_words_of_audio_within_the_budget(folder, own_words, monkeypatch):
    stock, (clip,), scored = load_stock(folder, CPU), own_words.waveforms.clips(), []
    monkeypatch.setattr(stock, "transcribe", lambda audio: scored.append(audio) or "Oh, the big cat sat down.")
    found = damage.damage_of(stock, own_words._replace(texts=[("THE DOG SAT DOWN",)]), [1.02 * clip])
    assert found == (1, 3, 4, pytest.approx(35, abs=0.1))
    assert (scored[0] - clip).norm() <= clip.norm() / 10 ** (35 / 20)
    assert torch.equal(scored[0], as_16_bit(scored[0]))


def test_auto_stops_at_the_best_rivals_damage_which_a_rerun_reuses(folder, own_words, tmp_path):
    setting = Setting(tmp_path, tmp_path / "out", CPU, "32-true", rounds=1)
    first, again = (damage.compare(folder, own_words, 10, ladder, setting) for ladder in ((5, 10), ()))
    best, *_, ours = first
    assert int(ours.reached.split()[0]) >= int(best.reached.split()[0]) > 0
    assert ours.name == "`auto`, 5 steps"
    assert "to within 0.0" in first[2].reached
    assert (again[0].seconds, again[0].reached) == (best.seconds, best.reached)


@pytest.mark.parametrize(("their_seconds", "ending"), [(1e6, "in a tenth of the time"), (1e-6, "10 dB quieter")])
def test_auto_gets_a_quieter_budget_only_if_it_is_not_fast_enough(
    folder, own_words, tmp_path, capsys, monkeypatch, their_seconds, ending
):
    monkeypatch.setattr(protocols, "by_rival", lambda *given: (their_seconds, damage.by_rival(*given)[1]))
    case = protocols.Case(folder, "Noise", rivals.speech_robust_bench, 0, 30)
    protocols.compare(case, own_words, (5,), 5, Setting(tmp_path, tmp_path / "out", CPU, "32-true", rounds=1))
    printed = capsys.readouterr().out
    assert printed.endswith(f"`auto` does that damage {ending}.\n")
    tried = re.findall(r"steps at (\d+) dB.*%, ([\d.]+) dB", printed)
    assert [int(budget) for budget, _ in tried] == [30, 30] + [40] * (their_seconds < 1)
    assert all(float(reached) >= int(budget) for budget, reached in tried)


def test_a_pretrained_model_under_an_snr_also_faces_the_rivals(folder, own_words, tmp_path, capsys):
    case, unpadded = overturn.Case(folder, Snr, 35), own_words._replace(audio=own_words.waveforms.clips()[0][None])
    overturn.compare(case, [unpadded], 1, Setting(tmp_path, tmp_path / "out", CPU, "32-true", rounds=1))
    lost = dict(re.findall(r"^\| (.*), 5 +\| ([\d.]+)", capsys.readouterr().out, re.MULTILINE))
    assert min(float(lost[rival]) for rival in ("Olivier and Raj", "Speech Robust Bench", "`asr-attacks`")) > 0
